"""From frames to standpoints, pairs and views."""
