"""Cache entries belong to one owner and one checkpoint, and a migration gives old entries both."""

import json
import shutil
import urllib.request
from contextlib import contextmanager

import pytest

from support.answers import ONE_THREAD
from support.checkpoints import add_unused_expert, negate_inside_experts
from support.cluster import Cluster
from support.prefixes import tokens
from support.process import ROOT, TIMEOUT, only_error, run

# The stored entry of format 1 holds the first page of this prompt.
STORED_PROMPT = list(range(2, 68))
[STORED_ENTRY] = (ROOT / "tests/data/disk-cache").rglob("*.kv")
# The key under which the release that introduced the disk cache wrote the same page for tiny-v3
# with `add_unused_expert(model, 33 << 30)`.
LARGE_MODEL_KEY = "4e9539a3879d6c21e03756a77a141b04a97fef2fd996f6362581bb04f40f8882"

ALICE, BOB, CAROL = "alice-secret-0123456789", "bob-secret-0123456789", "carol-secret-0123456789"
KEYS = f"alice: {ALICE}, bob: {BOB}, {CAROL}"


@pytest.fixture
def cache(tmp_path):
    return shutil.copytree(ROOT / "tests/data/disk-cache", tmp_path / "kv")


@contextmanager
def serving(model, cache, keys=None):
    """Yields a function that sends a prompt, and returns how many of its tokens were cached."""
    secret = keys and keys.split(",")[0].split()[-1]
    with Cluster(
        model,
        router_flags=["--api-key", keys] if keys else [],
        worker_flags=[*ONE_THREAD, "--isa", "reference", "--disk-cache", cache],
        secret=secret,
    ) as cluster:

        def cached(key=None, prompt=STORED_PROMPT, **fields):
            body = json.dumps({"prompt": prompt, "max_tokens": 1} | fields).encode()
            headers = {"Content-Type": "application/json", "Authorization": f"Bearer {key}"}
            request = urllib.request.Request(cluster.url + "/v1/completions", body, headers)
            with urllib.request.urlopen(request, timeout=TIMEOUT) as reply:
                return json.load(reply)["usage"]["prompt_tokens_details"]["cached_tokens"]

        yield cached
        assert cluster.prefill[0].stop() == 0


def migrate(model, cache, *flags):
    return run("migrate-cache", "--model", model, "--disk-cache", cache, *flags)


def test_each_name_has_its_own_entries_which_outlive_its_secret(tiny_v3, cache):
    with serving(tiny_v3, cache, KEYS) as cached:
        # Neither gets the unowned entry, nor the other's page in memory.
        assert [cached(key) for key in (ALICE, BOB, ALICE)] == [0, 0, 64]
        assert cached(ALICE, cache_salt="narrower") == 0
    renewed = "alice-renewed-0123456789"
    with serving(tiny_v3, cache, f"alice: {renewed}, {CAROL}") as cached:
        assert [cached(renewed), cached(renewed, cache_salt="narrower")] == [64, 64]
        assert cached(CAROL) == 0
    with serving(tiny_v3, cache) as cached:
        assert cached() == 64
        for salt in ("name:alice", "\xffname:alice\xff", "\nname:alice\n"):
            assert cached(cache_salt=salt) == 0


def test_a_migration_gives_all_old_entries_to_one_owner(tiny_v3, cache):
    salted = {"prompt": tokens(1, 200), "cache_salt": "pepper"}
    with serving(tiny_v3, cache) as cached:
        assert cached(**salted) == 0
    old = {path: path.read_bytes() for path in cache.rglob("*.kv")}
    assert len(old) == 4
    for _ in range(2):
        assert migrate(tiny_v3, cache, "--owner", "alice").returncode == 0
    assert "to another owner already" in only_error(migrate(tiny_v3, cache, "--api-key", CAROL))

    longer = salted | {"prompt": tokens(1, 270)}
    with serving(tiny_v3, cache, KEYS) as cached:
        assert [cached(ALICE), cached(ALICE, **longer)] == [64, 192]
        assert cached(BOB) == 0
    # Nothing was copied: these two are the longer prompt's last page, and Bob's.
    assert len(list(cache.rglob("*.kv"))) == len(old) + 2
    with serving(tiny_v3, cache, KEYS) as cached:
        assert cached(ALICE, **longer) == 256
    with serving(tiny_v3, cache) as cached:
        assert [cached(), cached(**salted)] == [0, 0]
    assert {path: path.read_bytes() for path in old} == old


def test_a_key_without_a_name_can_be_the_owner_and_a_damaged_record_gives_nothing(tiny_v3, cache):
    assert migrate(tiny_v3, cache, "--api-key", CAROL).returncode == 0
    with serving(tiny_v3, cache, KEYS) as cached:
        assert cached(CAROL) == 64
    [record] = cache.rglob("*.migration")
    assert CAROL not in record.read_text()
    record.write_text("{}")
    with serving(tiny_v3, cache) as cached:
        assert cached() == 0


def test_checkpoints_that_differ_inside_over_32_gib_of_experts_share_nothing(tiny_v3, tmp_path):
    first, second = (shutil.copytree(tiny_v3, tmp_path / name) for name in ("first", "second"))
    for model in (first, second):
        add_unused_expert(model, 33 << 30)
    negate_inside_experts(second)
    entry = STORED_ENTRY.read_bytes()
    caches = [tmp_path / "untouched", tmp_path / "migrated"]
    for cache in caches:
        path = cache / f"tandem-kv-1/{LARGE_MODEL_KEY[:2]}/{LARGE_MODEL_KEY}.kv"
        path.parent.mkdir(parents=True)
        path.write_bytes(entry[:16] + bytes.fromhex(LARGE_MODEL_KEY) + entry[48:])

    def hits(cache, *models):
        for model in models:
            with serving(model, cache) as cached:
                yield cached()

    assert list(hits(caches[0], first, second, first)) == [0, 0, 64]
    assert migrate(first, caches[1], "--no-owner").returncode == 0
    assert list(hits(caches[1], second, first)) == [0, 64]
    assert "to another checkpoint already" in only_error(migrate(second, caches[1], "--no-owner"))


def test_a_migration_must_be_told_the_cache_the_checkpoint_and_the_owner(tiny_v3, cache):
    assert "needs the entries' owner" in only_error(migrate(tiny_v3, cache), 2)
    assert "needs the entries' owner" in only_error(migrate(tiny_v3, cache, "--api-key", KEYS), 2)
    assert "not both" in only_error(migrate(tiny_v3, cache, "--owner", "a", "--no-owner"), 2)
    without_model = run("migrate-cache", "--disk-cache", cache, "--no-owner")
    assert "needs --model" in only_error(without_model, 2)
    assert "holds no disk cache" in only_error(migrate(tiny_v3, cache.parent, "--no-owner"))
    assert not list(cache.rglob("*.migration"))
