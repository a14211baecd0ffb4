"""Across pairs: retrieval, pairing, persistence and the upkeep of a database."""
