"""Runs a stage over many items, storing each result under the content of its inputs."""
