"""Keeping a place-recognition database up to date."""
