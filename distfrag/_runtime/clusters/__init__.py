"""Starting, joining and supervising the workers that a job runs on."""
