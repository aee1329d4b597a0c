"""The files of granite-3.1-1b-a400m-instruct, and what transformers answers with it."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download

from support.process import ROOT

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
# By name: the request, its prompt and its greedy answer. See tests/data/granite/make.py.
ANSWERS: dict[str, Any] = json.loads((ROOT / "tests/data/granite/answers.json").read_text())
TOKENIZER_FILES = ["generation_config.json", "tokenizer.json", "tokenizer_config.json"]


def _download(files: list[str]) -> Path:
    commit = Path(hf_hub_download(GRANITE, "config.json")).parent.name
    return Path(snapshot_download(GRANITE, revision=commit, allow_patterns=files))


@cache
def download_granite_tokenizer() -> Path:
    """Returns a folder with TOKENIZER_FILES. The weights are not downloaded."""
    return _download(TOKENIZER_FILES)


@cache
def download_granite() -> Path:
    return _download([*TOKENIZER_FILES, "model*.safetensors*"])
