"""Fragmentation: the merge loop, assignment, refinement and decoding."""
