"""The compiled loops of visual words."""
