"""A label for every pixel, by the texture and colour around it."""
