"""The command line, whose commands and flags follow from the public functions."""
