"""The rate limiter under its former name."""

from streetdiff.engine.http import RateLimiter

__all__ = ["RateLimiter"]
