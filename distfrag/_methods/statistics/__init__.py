"""Robust means and generalisation bounds."""
