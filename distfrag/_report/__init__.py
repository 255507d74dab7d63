"""Figures, exports and the HTML explorer."""
