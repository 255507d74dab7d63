"""The user's data: `files` are found and decoded, `ingest` stores them, and `exports` writes files again.

In between, a method sees them as `images` or as `rows`.
"""
