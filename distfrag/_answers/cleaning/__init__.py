"""Cleaning a collection of image files: copies, leaks from another collection, and images that are no use."""
