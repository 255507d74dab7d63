"""Squared-loss, robust and information k-means."""
