"""How much of a server's rate limit a run uses, when it is not told the limit.

python benchmarks/vlm_rate_limit.py
"""

import math
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.cards import grey
from support.chat_server import Call, ChatServer, Raw, ratings, seen_colour
from support.rate_limits import FixedWindow, SlidingWindow, TokenBucket

from streetdiff.engine.progress import without_bars
from streetdiff.engine.stage import Done
from streetdiff.engine.store import Store
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score

CALLS_PER_S = 4
FRAMES = 150
LATENCY_S = 0.3


def measure(limit: Callable[[float], float], *, retry_after: bool) -> str:
    lock, accepted = threading.Lock(), []

    def limited(call: Call) -> object:
        with lock:
            wait_s = limit(time.monotonic())
        if wait_s:
            headers = {"Retry-After": math.ceil(wait_s)} if retry_after else {}
            return Raw({"error": {"message": "Rate limit reached"}}, 429, headers)
        accepted.append(call)
        time.sleep(LATENCY_S)
        return seen_colour(call) if call.is_sight_probe else ratings(call, call.number % 11)

    with ChatServer(limited, sees=False) as server, Store() as store, without_bars():
        outcomes = score(Vlm(server.settings(), store), map(grey, range(FRAMES)))
        scored = sum(isinstance(outcome, Done) for outcome in outcomes)
        elapsed_s = time.monotonic() - server.calls[0].at
    return (
        f"lost {FRAMES - scored} of {FRAMES} frames, had {len(server.calls) - len(accepted)} calls "
        f"refused, and used {len(accepted) / elapsed_s / CALLS_PER_S:.0%} (target 80%)"
    )


if __name__ == "__main__":
    for kind in (TokenBucket, FixedWindow, SlidingWindow):
        for retry_after in (False, True):
            result = measure(kind(CALLS_PER_S, 1), retry_after=retry_after)
            print(f"{kind.__name__}{', with Retry-After' * retry_after}: {result}", flush=True)
