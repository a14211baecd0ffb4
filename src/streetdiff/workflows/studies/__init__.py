"""A study of a panel, from scores and masks to its report."""
