"""The ways in which servers count requests. Each gives 0 for a call that it lets through, and
otherwise the seconds until it would."""

import math
from collections import deque


class TokenBucket:
    def __init__(self, calls, per_s):
        self.size, self.rate = calls, calls / per_s
        self.tokens, self.at = calls, 0

    def __call__(self, now):
        self.tokens = min(self.size, self.tokens + (now - self.at) * self.rate)
        self.at = now
        if self.tokens < 1:
            return (1 - self.tokens) / self.rate
        self.tokens -= 1
        return 0


class FixedWindow:
    def __init__(self, calls, per_s):
        self.calls, self.per_s = calls, per_s
        self.ends, self.used = -math.inf, 0

    def __call__(self, now):
        if now >= self.ends:
            self.ends, self.used = (now // self.per_s + 1) * self.per_s, 0
        self.used += 1
        return self.ends - now if self.used > self.calls else 0


class SlidingWindow:
    counts_refusals = False

    def __init__(self, calls, per_s):
        self.per_s, self.latest = per_s, deque([-math.inf] * calls, maxlen=calls)

    def __call__(self, now):
        refused = now < self.latest[0] + self.per_s
        if self.counts_refusals or not refused:
            self.latest.append(now)
        return self.latest[0] + self.per_s - now if refused else 0


class StrictWindow(SlidingWindow):
    """Refused calls count against the limit too."""

    counts_refusals = True


LIMITS = (TokenBucket, FixedWindow, SlidingWindow, StrictWindow)
