"""Finding users' files, and reading each format."""
