"""Stores: schema, checksums, completion, claims and checkpoints."""
