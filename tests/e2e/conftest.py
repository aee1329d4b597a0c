"""Fixtures for tests that drive the built binary. Nothing that they start outlives its scope."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.answers import ONE_THREAD
from support.checkpoints import download_smollm, write_tiny_llama
from support.cluster import Cluster
from support.process import ROOT, Process


@pytest.fixture(scope="session")
def smollm() -> Path:
    """The folder of the real SmolLM2-135M-Instruct."""
    return download_smollm()


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A random Llama with a context of 4096 and a token for each byte. Do not change its files."""
    return write_tiny_llama(tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture(scope="session")
def tiny_v3() -> Path:
    """A small checkpoint with DeepSeek-V3's architecture."""
    return ROOT / "tests/data/tiny-v3"


@pytest.fixture(scope="session")
def smollm_cluster(smollm: Path) -> Iterator[Cluster]:
    """Serves the real model as "smollm". Shared: leave its processes running."""
    with Cluster(smollm, router_flags=["--served-name", "smollm"]) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def tiny_cluster(tiny_llama: Path) -> Iterator[Cluster]:
    """Serves the tiny Llama as "tiny". Shared: leave its processes running."""
    with Cluster(tiny_llama, router_flags=["--served-name", "tiny"]) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def baseline(tiny_v3: Path) -> Iterator[str]:
    """The address of a cluster with no faults, which gives the expected answers."""
    with Cluster(tiny_v3, worker_flags=ONE_THREAD) as cluster:
        yield cluster.http


@pytest.fixture
def start_cluster() -> Iterator[Callable[..., Cluster]]:
    """Takes Cluster's arguments: `start_cluster(tiny_llama, worker_flags=["--link", "tcp"])`."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Cluster(*arguments, **options))


@pytest.fixture
def start() -> Iterator[Callable[..., Process]]:
    """Takes Process's arguments: `start("router", "--model", tiny_llama, *FREE_PORTS)`."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Process(*arguments, **options))
