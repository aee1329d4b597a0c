"""Workloads for a whole server: throughput, stalls behind long prompts, and the highest rate."""

import random
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise

from servers import Stream, complete

# Seconds from one long prompt to the next.
PERIOD = 15
# Each rate of the search is this many times the one before.
RATE_STEP = 2**0.25
MIN_REQUESTS = 20
# Requests keep arriving for this many times the TTFT limit. In a shorter run, a growing queue would
# stay within that limit at a rate far above what the server can sustain.
MIN_DURATION_IN_TTFT_LIMITS = 5


def tokens_per_second(url: str, clients: int) -> float:
    """Returns the output throughput for 128 tokens in and 64 out, including the prefill time."""
    start = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda _: complete(url, 128, 64), range(clients)))
    return clients * 64 / (time.monotonic() - start)


def one_period(url: str) -> tuple[float, float]:
    """Runs 4 chats and one long prompt. Returns the chats' longest stall and the prompt's TTFT."""
    stop = threading.Event()

    def chat() -> float:
        gaps: list[float] = []
        while not stop.is_set():
            gaps += [b - a for a, b in pairwise(complete(url, 32, 256, stop).times)]
        return max(gaps)

    with ThreadPoolExecutor(4) as pool:
        chats = [pool.submit(chat) for _ in range(4)]
        try:
            time.sleep(1.5)
            prompt = complete(url, 2000, 8)
            time.sleep(max(0, prompt.start + PERIOD - time.monotonic()))
        finally:
            stop.set()
    return max(each.result() for each in chats), prompt.ttft


def keeps_up(url: str, rate: float, max_ttft: float, max_tpot: float) -> bool:
    """Whether 90% of Poisson arrivals, with 512 tokens in and 128 out, stay within the limits.

    Every rate has the same pattern of arrivals. Time in which the server is idle is left out.
    """
    requests = max(MIN_REQUESTS, round(rate * MIN_DURATION_IN_TTFT_LIMITS * max_ttft))
    pattern = random.Random(1)
    pauses = [pattern.expovariate(1) for _ in range(requests - 1)]
    mean = sum(pauses) / len(pauses)
    streams: list[Future[Stream]] = []

    def within_limits() -> bool:
        done = [each.result() for each in streams if each.done()]
        late = sum(each.ttft > max_ttft or each.tpot > max_tpot for each in done)
        return late <= requests // 10

    with ThreadPoolExecutor(requests) as pool:
        for pause in [*pauses, 0]:
            streams.append(pool.submit(complete, url, 512, 128))
            wait(streams, timeout=pause / mean / rate)
            if not within_limits():
                return False
    return within_limits()


def highest_rate(url: str, guess: float, max_ttft: float, max_tpot: float) -> float:
    """Returns the highest rate that passed. The rate one RATE_STEP above it failed."""

    @cache
    def passes(step: int) -> bool:
        rate = guess * RATE_STEP**step
        passed = keeps_up(url, rate, max_ttft, max_tpot)
        print(f"{rate:.3f} a second {'passes' if passed else 'fails'}", file=sys.stderr)
        return passed

    low = 0
    while not passes(low):
        if low < -20:
            raise SystemExit(f"{url} keeps within the limits at no rate")
        low -= 4
    while passes(low + 4):
        low += 4
    for more in 2, 1:
        low += more * passes(low + more)
    return guess * RATE_STEP**low
