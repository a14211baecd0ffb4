"""Estimators. Tables in, tables out: no files and no models."""
