"""--model with a Hugging Face name."""

import os
import re
import subprocess

import pytest

from support.checkpoints import write_tiny_llama
from support.cluster import FREE_PORTS
from support.hub import Hub
from support.process import BUILD, environment, only_error, run

SMALL_FILES = {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"}
UNNEEDED = ["pytorch_model.bin", "trainer_state.json", "original/model.safetensors"]
ASK = ("--ask", "Hi", "--max-tokens", 8, "--temperature", 0)


@pytest.fixture
def published(tmp_path):
    folder = write_tiny_llama(tmp_path / "published")
    (folder / "original").mkdir()
    for name in UNNEEDED:
        (folder / name).write_text("unneeded")
    return folder


@pytest.fixture
def hub(published, tmp_path):
    with Hub("acme/tiny", tmp_path / "cache") as hub:
        hub.publish(published)
        yield hub


def answer(model, *flags, env=None):
    result = run("up", "--model", model, *ASK, *flags, env=env)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_name_downloads_what_is_needed_and_then_works_offline(hub, published):
    expected = answer(published)
    assert answer(hub.name, env=hub.env) == expected
    assert hub.downloaded == SMALL_FILES | {"model.safetensors"}
    hub.stop()
    assert answer(hub.name, env=hub.env) == expected
    assert answer(hub.name, env=hub.env | {"HF_HUB_OFFLINE": "1"}) == expected


def test_a_model_that_is_republished_during_the_download_is_not_mixed(hub, published, tmp_path):
    hub.upcoming = newer = write_tiny_llama(tmp_path / "newer", seed=1, hidden_size=128)
    answers = [answer(hub.name, env=hub.env) for _ in range(2)]
    assert answers == [answer(published), answer(newer)]
    assert answers[0] != answers[1]


def test_a_broken_off_download_is_one_message_and_is_completed_later(hub, tiny_v3):
    first, second = sorted(shard.name for shard in tiny_v3.glob("model-*.safetensors"))
    hub.publish(tiny_v3)
    hub.withheld = {second}
    for offline in ["0", "1"]:
        result = run("up", "--model", hub.name, *ASK, env=hub.env | {"HF_HUB_OFFLINE": offline})
        assert "cannot fetch the weights of acme/tiny" in only_error(result)
        assert second in only_error(result)
    assert first in hub.downloaded
    hub.withheld, hub.downloaded = set(), set()
    expected = answer(tiny_v3)
    assert answer(hub.name, env=hub.env) == expected
    assert hub.downloaded == {second}
    hub.stop()
    assert answer(hub.name, env=hub.env) == expected


def test_a_router_and_random_weights_download_no_weights(hub, start):
    router = start("router", "--model", hub.name, *FREE_PORTS, env=hub.env)
    assert "model: acme/tiny\n" in run("status", "--server", router.ready["grpc"]).stdout
    answer(hub.name, "--random-weights", env=hub.env)
    assert hub.downloaded == SMALL_FILES


def test_an_unknown_name_is_one_message(hub):
    message = only_error(run("up", "--model", "acme/missing", env=hub.env))
    assert "'acme/missing' is not a folder" in message
    assert "not found" in message


def test_an_unsupported_model_is_refused_before_its_weights_are_downloaded(hub, published):
    hub.publish(write_tiny_llama(published, architectures=["MambaForCausalLM"], model_type="mamba"))
    assert "mamba" in only_error(run("up", "--model", hub.name, env=hub.env)).lower()
    assert hub.downloaded == SMALL_FILES


def test_a_revision_chooses_the_commit(hub, published, tmp_path):
    first = hub.publish(published)
    hub.publish(write_tiny_llama(tmp_path / "newer", seed=1))
    pinned = answer(hub.name, "--revision", first, env=hub.env)
    assert pinned == answer(published) != answer(hub.name, env=hub.env)


def test_a_revision_that_cannot_hold_is_refused(hub, published):
    message = only_error(run("up", "--model", published, "--revision", "main"))
    assert "--revision needs a Hugging Face name" in message
    message = only_error(run("up", "--model", hub.name, "--revision", "../x", env=hub.env), 2)
    assert "'../x' is not a branch, a tag or a commit" in message


def test_a_router_keeps_its_commit_when_the_model_is_republished(hub, published, start, tmp_path):
    first = hub.publish(published)
    router = start("router", "--model", hub.name, *FREE_PORTS, env=hub.env)
    worker = ("decode", "--model", hub.name, "--router", router.ready["join"])
    hub.publish(write_tiny_llama(tmp_path / "newer", seed=1))
    # First the router has had no worker, and then its only one has left.
    for _ in range(2):
        message = only_error(run(*worker, env=hub.env))
        assert f"Start the worker with --revision {first}" in message
        pinned = start(*worker, "--revision", first, env=hub.env)
        assert pinned.ready
        assert pinned.stop() == 0


def test_the_hubs_hashes_are_used_until_a_file_is_touched(hub, tmp_path):
    published = write_tiny_llama(tmp_path / "large", vocab_size=1 << 18)
    commit = hub.publish(published)
    env = hub.env | {"XDG_CACHE_HOME": str(tmp_path / "memos")}

    def identify(model):
        """The digest of the weights, and whether they were hashed."""
        result = run("identify", "--model", model, env=env)
        assert result.returncode == 0, result.stderr
        return re.findall("weights: (.*)", result.stdout)[0], "hashing" in result.stderr

    digest, hashed = identify(published)
    assert hashed
    assert identify(published) == identify(hub.name) == (digest, False)
    local = tmp_path / "local"
    download = [str(BUILD / "venv/bin/hf"), "download", hub.name, "--local-dir", str(local)]
    subprocess.run(download, env=environment(env), check=True)
    assert identify(local) == (digest, False)

    snapshot = tmp_path / "cache/hub/models--acme--tiny/snapshots" / commit
    for folder in (snapshot, local):
        weights = folder / "model.safetensors"
        before = weights.stat()
        with weights.open("r+b") as file:
            file.seek(1_000_001)
            file.write(b"edit")
        os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    # The next commit links to the edited blob.
    hub.publish(published)
    edited, hashed = identify(hub.name)
    assert edited != digest
    assert hashed
    assert identify(local) == (edited, True)
    # In a copy of the cache, each link is again newer than its blob.
    (copy := tmp_path / "models--acme--tiny").mkdir()
    for part in ("blobs", "snapshots"):
        subprocess.run(["cp", "-r", snapshot.parents[1] / part, copy], check=True)
    assert identify(copy / "snapshots" / commit) == (edited, True)
