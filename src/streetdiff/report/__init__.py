"""Figures, maps and HTML."""
