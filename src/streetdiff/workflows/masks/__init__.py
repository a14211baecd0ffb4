"""Folders of compared pairs: making them, reading them back, and their review."""
