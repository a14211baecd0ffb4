"""The analysis of scores, and planning a study."""
