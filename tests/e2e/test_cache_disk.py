"""The disk cache: its format, restarts, and faults that cost a recompute and nothing else."""

import fcntl
import hashlib
import re
import shutil
import signal
import struct
import subprocess
import time

import pytest
import xxhash
from safetensors.numpy import load_file, save_file

from support.answers import (
    ONE_THREAD,
    Call,
    ask,
    ask_at_once,
    await_idle,
    await_rank_metric,
    metric,
    rank_metric,
)
from support.checkpoints import write_tiny_llama
from support.cluster import FREE_PORTS, Cluster
from support.gpu import emulated
from support.prefixes import PAGE_BYTES, related_requests, request_for, tokens
from support.process import ROOT, TIMEOUT, only_error, run, wait_for

REQUEST = request_for(tokens(1, 300))
ENTRY_BYTES = 64 + PAGE_BYTES


@pytest.fixture(scope="module")
def plain(tiny_v3):
    with Cluster(tiny_v3, worker_flags=[*ONE_THREAD, "--prefix-cache", "off"]) as cluster:
        yield cluster


@pytest.fixture
def on_disk(start_cluster, tiny_v3, tmp_path):
    def start(*flags, model=tiny_v3, folder=tmp_path / "kv", **options):
        return start_cluster(
            model, worker_flags=[*ONE_THREAD, "--disk-cache", folder, *flags], **options
        )

    return start


def entries(folder):
    """The cache's files, in the order of their pages in a prompt."""
    return sorted(folder.rglob("*.kv"), key=lambda path: -path.stat().st_mtime_ns)


def restart(cluster):
    assert cluster.prefill.pop().stop() == 0
    wait_for(lambda: len(cluster.workers()) == 1, "prefill to leave")
    return cluster.add_worker("prefill")


def cached(cluster, plain, request=REQUEST):
    answer = ask(cluster.http, request)
    assert answer == ask(plain.http, request)
    return answer.cached


def test_a_miss_a_memory_hit_and_a_disk_hit_give_one_answer(on_disk, plain):
    cluster = on_disk()
    assert [cached(cluster, plain) for _ in range(2)] == [0, 256]
    worker = restart(cluster)
    assert cached(cluster, plain, request_for(tokens(1, 140))) == 128
    assert cached(cluster, plain) == 256
    assert rank_metric(worker, "step_tokens_total") == 12 + 44
    tiers = [
        metric(worker.ready["metrics"], "rank_cache_hit_tokens_total", tier=tier)
        for tier in ("memory", "disk")
    ]
    assert tiers == [128, 256]
    await_idle(cluster)


def test_the_first_format_is_as_documented(on_disk, tmp_path):
    """Users keep these files, so none of the values here may change."""
    cluster = on_disk("--isa", "reference")
    prompt = list(range(2, 132))
    ask(cluster.http, request_for(prompt, cache_salt="pepper"))
    worker = restart(cluster)
    origin = "5c79376cd07ee87b-f0146b535ed78402 cpu reference\nmla-fp8-1x576\n4\npepper"
    key = hashlib.sha256(bytes(32) + origin.encode()).digest()
    for first in (0, 64):
        key = hashlib.sha256(key + struct.pack("<65i", *prompt[first : first + 65])).digest()
        data = (tmp_path / f"kv/tandem-kv-1/{key.hex()[:2]}/{key.hex()}.kv").read_bytes()
        checksum = xxhash.xxh3_64_intdigest(data[64:])
        assert struct.unpack("<8sQ32sQQ", data[:64]) == (b"TANDEMKV", 1, key, PAGE_BYTES, checksum)
    assert ask(cluster.http, request_for(prompt, cache_salt="pepper")).cached == 128
    assert rank_metric(worker, "disk_cache_errors_total") == 0


def test_a_stored_entry_of_the_first_format_still_serves(on_disk, tmp_path):
    shutil.copytree(ROOT / "tests/data/disk-cache", tmp_path / "kv")
    request = request_for(list(range(2, 68)), seed=0, max_tokens=1, logprobs=1)
    cluster = on_disk("--isa", "reference")
    hit, miss = ask(cluster.http, request), ask(cluster.http, request | {"cache_salt": "other"})
    assert (hit.cached, miss.cached) == (64, 0)
    assert hit.logprobs[0] == pytest.approx(miss.logprobs[0], abs=0.01)


def test_up_lets_its_workers_finish_writing(start, tiny_v3, tmp_path):
    up = start("up", "--model", tiny_v3, *FREE_PORTS, *ONE_THREAD, "--disk-cache", tmp_path)
    http = up.ready["http"]
    with (tmp_path / "tandem-kv-1/tally").open("a") as tally:
        fcntl.lockf(tally, fcntl.LOCK_EX)
        ask(http, request_for(tokens(1, 70), max_tokens=1))
        up.send_signal(signal.SIGTERM)
        time.sleep(0.5)
    assert up.wait() == 0
    assert len(entries(tmp_path)) == 1


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-1])


def swap_for_another(path):
    shutil.copy(entries(path.parents[1])[0], path)


@pytest.mark.parametrize("damage", [flip_a_byte, cut_off, swap_for_another])
def test_a_damaged_entry_is_computed_and_written_again(on_disk, plain, tmp_path, damage):
    cluster = on_disk()
    ask(cluster.http, REQUEST)
    worker = restart(cluster)
    damage(entries(tmp_path)[2])
    assert cached(cluster, plain) == 128
    assert rank_metric(worker, "disk_cache_errors_total") == 1
    restart(cluster)
    assert cached(cluster, plain) == 256


def test_a_deleted_folder_is_filled_again(on_disk, plain, tmp_path):
    cluster = on_disk()
    ask(cluster.http, REQUEST)
    await_rank_metric(cluster.prefill[0], "disk_cache_writes_total", 4)
    shutil.rmtree(tmp_path / "kv")
    assert [cached(cluster, plain, each) for each in (REQUEST, request_for(tokens(2, 70)))] == [
        256,
        0,
    ]
    await_rank_metric(cluster.prefill[0], "disk_cache_writes_total", 9)
    restart(cluster)
    assert cached(cluster, plain) == 256


def test_kills_in_mid_write_leave_only_whole_entries(on_disk, plain, tmp_path):
    cluster = on_disk("--chunk-tokens", 1024)
    request = request_for(tokens(3, 6000))
    call = Call(cluster.http, request)
    seen = 0
    for _ in range(2):
        # No pause between looks, so that the kill is likely to fall among one step's writes.
        deadline = time.monotonic() + TIMEOUT
        while (count := len(list(tmp_path.rglob("*.kv")))) <= seen and seen < 93:
            assert time.monotonic() < deadline
        cluster.prefill.pop().kill()
        seen = max(count, len(entries(tmp_path)))
        wait_for(lambda: len(cluster.workers()) == 1, "the router to notice")
        worker = cluster.add_worker("prefill")
    assert call.finish() == ask(plain.http, request)
    assert {path.stat().st_size for path in entries(tmp_path)} == {ENTRY_BYTES}
    assert rank_metric(worker, "disk_cache_errors_total") == 0
    assert cached(cluster, plain, request) == 93 * 64


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "small"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder]).returncode:
        pytest.skip("mounting a file system needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_fails_no_request_and_is_used_once_it_has_room(on_disk, plain, small_disk):
    (small_disk / "filler").write_bytes(bytes(1 << 20))
    cluster = on_disk(folder=small_disk)
    assert [cached(cluster, plain) for _ in range(2)] == [0, 256]
    wait_for(lambda: "No space left on device" in cluster.prefill[0].stderr, "a warning")
    assert not entries(small_disk)
    (small_disk / "filler").unlink()
    wait_for(
        lambda: ask(cluster.http, REQUEST) and len(list(small_disk.rglob("*.kv"))) == 4,
        "the entries",
    )
    restart(cluster)
    assert cached(cluster, plain) == 256


def test_another_models_entries_are_not_used(on_disk, start_cluster, tmp_path):
    first, second = (write_tiny_llama(tmp_path / name, vocab_size=1024) for name in "ab")
    # One weight differs, away from the start, the middle and the end of its tensor.
    tensors = load_file(second / "model.safetensors")
    tensors["model.embed_tokens.weight"][REQUEST["prompt"][0] | 128, 0] += 1
    save_file(tensors, str(second / "model.safetensors"))
    hits = []
    for model, flags in [(first, []), (second, []), (first, ["--isa", "reference"]), (first, [])]:
        cluster = on_disk(*flags, model=model)
        hits.append(ask(cluster.http, REQUEST).cached)
        assert cluster.prefill[0].stop() == 0
    assert hits == [0, 0, 0, 256]


def test_workers_share_a_folder_within_its_limit(on_disk, plain, tmp_path):
    foreign = [tmp_path / "kv/notes.kv", tmp_path / f"kv/tandem-kv-1/00/{'0' * 64}.kv"]
    foreign[1].parent.mkdir(parents=True)
    for path in foreign:
        path.write_text("not tandem's")
    clusters = [
        on_disk("--disk-cache-size", 12 * ENTRY_BYTES, "--kv-memory", 8 * PAGE_BYTES)
        for _ in range(2)
    ]
    ask(clusters[0].http, REQUEST)
    await_rank_metric(clusters[0].prefill[0], "disk_cache_writes_total", 4)
    assert cached(clusters[1], plain) == 256

    requests = related_requests(2, 30)
    calls = [Call(clusters[number % 2].http, each) for number, each in enumerate(requests)]
    assert [call.finish() for call in calls] == ask_at_once(plain.http, requests)
    assert sum(rank_metric(each.prefill[0], "disk_cache_writes_total") for each in clusters) > 12
    for cluster in clusters:
        assert cluster.prefill[0].stop() == 0
    assert [path.read_text() for path in foreign] == ["not tandem's"] * 2
    assert 0 < len(set(entries(tmp_path)) - set(foreign)) <= 12


def test_a_worker_without_a_size_keeps_entries_that_were_added_past_the_recorded_limit(
    on_disk, tmp_path
):
    assert on_disk("--disk-cache-size", "4MiB").prefill[0].stop() == 0
    added = tmp_path / f"kv/tandem-kv-1/00/{0:064x}.kv"
    added.parent.mkdir(exist_ok=True)
    added.write_bytes(b"TANDEMKV".ljust(8 << 20, b"\0"))
    assert on_disk().prefill[0].stop() == 0
    assert added.exists()


def test_a_worker_without_a_size_keeps_a_cache_that_was_made_larger(on_disk, tmp_path):
    # This is a cache of 20 GiB that records no limit. Its files are sparse.
    shard = tmp_path / "kv/tandem-kv-1/00"
    shard.mkdir(parents=True)
    old = [shard / f"{number:064x}.kv" for number in range(20)]
    for path in old:
        with path.open("wb") as file:
            file.write(b"TANDEMKV")
            file.truncate(1 << 30)
    cluster = on_disk()
    ask(cluster.http, REQUEST)
    assert cluster.prefill[0].stop() == 0
    assert len(entries(tmp_path)) == 24

    # A size that one worker is given also holds for those without the flag.
    assert cluster.add_worker("prefill", "--disk-cache-size", "200GiB").stop() == 0
    assert "up to 204800 MiB" in cluster.add_worker("prefill").stderr
    assert all(path.exists() for path in old)


def test_an_emulated_gpu_reads_and_writes_the_cache(on_disk):
    cluster = on_disk(
        "--device", "cuda", "--isa", "sm80", "--kv-memory", "16MiB", env=emulated("sm80")
    )
    request = request_for(tokens(1, 135), seed=0, max_tokens=4)
    miss, memory = ask(cluster.http, request), ask(cluster.http, request)
    restart(cluster)
    disk = ask(cluster.http, request)
    assert (miss.cached, memory.cached, disk.cached) == (0, 128, 128)
    assert miss.tokens == memory.tokens
    assert memory == disk


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--disk-cache {0}/kv --prefix-cache off", "--disk-cache needs --prefix-cache on"),
        ("--disk-cache-size 1GiB", "--disk-cache-size needs --disk-cache"),
        ("--disk-cache {0}/kv --disk-cache-size 1KiB", "--disk-cache-size: .* hold no page"),
        ("--disk-cache {0}/file", "--disk-cache: .*/file.*Not a directory"),
    ],
)
def test_flags_that_cannot_work_are_named(tiny_v3, tmp_path, flags, words):
    (tmp_path / "file").touch()
    result = run(
        "prefill", "--model", tiny_v3, "--router", "127.0.0.1:1", *flags.format(tmp_path).split()
    )
    assert result.returncode in (1, 2)
    assert re.search(words, only_error(result, result.returncode))
