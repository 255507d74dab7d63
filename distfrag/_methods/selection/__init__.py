"""Choosing among fitted models: by proven bounds, or by a sweep with paired intervals."""
