"""Pretrained networks behind small typed adapters."""
