"""Requests whose prompts share prefixes."""

import random

from support.answers import Request, random_request

# 64 tokens of tiny-v3, in three layers and the MTP layer.
PAGE_BYTES = 64 * 656 * 4


def tokens(seed: int, count: int) -> list[int]:
    """A longer list for the same seed begins with the shorter."""
    rng = random.Random(f"tokens {seed}")
    return [rng.randrange(2, 256) for _ in range(count)]


def request_for(prompt: list[int], seed: int = 1, **fields: object) -> Request:
    return random_request(seed, max_tokens=12) | {"prompt": prompt} | fields


def related_requests(seed: int, count: int) -> list[Request]:
    """Each prompt begins with a prefix of one of three texts, often ending near a page's edge."""
    rng = random.Random(seed)
    prompts = [
        tokens(1000 * seed + rng.randrange(3), rng.choice([63, 64, 65, 128, 129, 200, 257, 300]))
        + tokens(rng.getrandbits(32), rng.choice([0, 0, 1, 40, 64]))
        for _ in range(count)
    ]
    return [request_for(prompt, number) for number, prompt in enumerate(prompts)]
