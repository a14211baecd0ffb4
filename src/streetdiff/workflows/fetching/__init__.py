"""Fetching and importing photographs."""
