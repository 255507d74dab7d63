"""Passes over blocks, clusters, the memory plan and progress."""
