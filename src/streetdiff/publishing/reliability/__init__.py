"""The reliability analysis in words and figures."""
