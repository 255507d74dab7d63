"""Rows, whatever holds them, with their origins and a fingerprint."""
