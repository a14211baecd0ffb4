"""Labelled data sets, metrics and training."""
