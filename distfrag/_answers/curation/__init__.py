"""Cleaning and balancing a collection: near copies and even subsets."""
