"""From stores back to image files: maps and patches."""
