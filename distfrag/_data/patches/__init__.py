"""Cutting image files into a store of patches, and writing patches as pictures."""
