"""The rate that the limiter finds, against simulated servers on a simulated clock."""

import heapq
import math

import pytest
from support.rate_limits import LIMITS

from streetdiff.engine.http import PAUSES, AdaptiveRate

THREADS, REPLY_S, REFUSAL_S = 16, 0.3, 0.02


def simulate(limit, items, *, retry_after):
    """The seconds that the items take, and the number of calls that were refused."""
    rate, now, replies, refused = AdaptiveRate(), 0.0, [], 0
    while items or replies:
        turn = rate.next_turn(now) if items and len(replies) < THREADS else math.inf
        if replies and replies[0][0] <= now:
            _, sent_at, wait_s = heapq.heappop(replies)
            if wait_s:
                rate.throttled(sent_at, now, math.ceil(wait_s) * retry_after, first_wait_s=1)
                items, refused = items + 1, refused + 1
                assert rate.pauses < PAUSES
            else:
                rate.pauses = 0
        elif turn <= now:
            rate.sent(now)
            wait_s = limit(now)
            heapq.heappush(replies, (now + (REFUSAL_S if wait_s else REPLY_S), now, wait_s))
            items, now = items - 1, now + 0.001
        else:
            now = min(turn, now + 0.1, replies[0][0] if replies else math.inf)
    return now, refused


@pytest.mark.parametrize("retry_after", [False, True])
@pytest.mark.parametrize(("calls", "per_s"), [(2, 1), (5, 1), (8, 1)])
@pytest.mark.parametrize("limit", LIMITS)
def test_most_of_the_allowed_rate_is_used_and_few_calls_are_refused(
    limit, calls, per_s, retry_after
):
    elapsed_s, refused = simulate(limit(calls, per_s), 400, retry_after=retry_after)
    assert 400 / elapsed_s >= 0.8 * calls / per_s
    assert refused <= 40


@pytest.mark.parametrize("limit", LIMITS)
def test_a_quota_for_the_minute_is_waited_out_with_no_word_on_how_long(limit):
    elapsed_s, _ = simulate(limit(60, 60), 400, retry_after=False)
    assert elapsed_s < 600


def test_a_limit_that_was_lifted_is_left_behind():
    early = LIMITS[0](2, 1)
    elapsed_s, _ = simulate(lambda now: early(now) if now < 10 else 0, 3000, retry_after=True)
    assert elapsed_s < 3000 / 2 / 5
