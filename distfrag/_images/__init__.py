"""Finding and decoding image files, and cutting them into patches."""
