"""Writes expected.npz: what transformers predicts in FP32 at each position of 20 conversations.

A conversation is a message from prompts.toml and an answer that the model sampled. The file holds
each position's 32 best tokens and the rest as one. With `--compare PROBE`, nothing is written: the
probe of tests/engine is run on the stored conversations and compared over the whole vocabulary.
"""

import argparse
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download, snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(Path(__file__).resolve().parents[2] / "e2e"))
from support.stored_predictions import logprobs, write_predictions

HERE = Path(__file__).resolve().parent
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LONGEST = 2000
ANSWER_TOKENS = 200


def converse(model: Any, tokenizer: Any, prompt: dict[str, str]) -> list[int]:
    text = prompt["text"]
    if "file" in prompt:
        attached = tokenizer.encode((HERE.parents[2] / prompt["file"]).read_text())
        text += "\n\n" + tokenizer.decode(attached[: LONGEST - ANSWER_TOKENS])
    messages = [{"role": "user", "content": text}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    length = min(LONGEST, len(ids) + ANSWER_TOKENS)
    whole = model.generate(torch.tensor([ids]), max_length=length, do_sample=True, temperature=0.8)
    return whole[0].tolist()


def write(model: Any, folder: str) -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompts = tomllib.loads((HERE / "prompts.toml").read_text())["prompts"]
    conversations = [converse(model, tokenizer, prompt) for prompt in prompts]
    write_predictions(HERE / "expected.npz", model, conversations)


def probe_logprobs(command: list[str], tokens: list[int], vocabulary: int) -> torch.Tensor:
    with tempfile.TemporaryFile() as output:
        line = " ".join(map(str, tokens)).encode()
        subprocess.run([*command, str(vocabulary)], input=line, stdout=output, check=True)
        output.seek(0)
        best = np.fromfile(output, [("id", "i4"), ("logprob", "f4")]).reshape(-1, vocabulary)
    rows = np.empty(best.shape)
    np.put_along_axis(rows, best["id"], best["logprob"], -1)
    return torch.from_numpy(rows)


def compare(model: Any, folder: str, probe: str) -> None:
    stored = np.load(HERE / "expected.npz")
    totals = {"bf16": torch.zeros(2), "fp8": torch.zeros(2)}
    for tokens in np.split(stored["tokens"], np.cumsum(stored["lengths"])[:-1]):
        exact = logprobs(model, tokens.tolist())
        for kv_dtype, total in totals.items():
            ours = probe_logprobs([probe, folder, kv_dtype], tokens.tolist(), exact.shape[1])
            total[0] += (exact.argmax(-1) == ours.argmax(-1)).sum()
            total[1] += (exact.exp() * (exact - ours)).sum()
    for kv_dtype, total in totals.items():
        agreement, divergence = total / len(stored["tokens"])
        print(f"{kv_dtype} KV: top token agrees at {agreement:.2%}, mean KL {divergence:.6f}")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compare", metavar="PROBE")
    probe = parser.parse_args().compare
    commit = Path(hf_hub_download(MODEL, "config.json")).parent.name
    files = ["generation_config.json", "*token*.json", "model.safetensors"]
    folder = snapshot_download(MODEL, revision=commit, allow_patterns=files)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    if probe:
        compare(model, folder, probe)
    else:
        write(model, folder)


if __name__ == "__main__":
    main()
