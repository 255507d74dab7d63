"""How unusual each place of an image is, and each image."""
