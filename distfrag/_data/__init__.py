"""From users' files and arrays to images and rows."""
