"""Whole images of any sizes: their tiles, their store, and maps on their grids."""
