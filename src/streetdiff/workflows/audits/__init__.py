"""The controlled experiments on an instrument."""
