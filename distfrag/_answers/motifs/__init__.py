"""Motifs: fragments that may lie anywhere in an image, and their grammar."""
