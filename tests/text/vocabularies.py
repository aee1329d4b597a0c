"""Small tokenizers with the structure of each model family's own.

Their merges are learned from text that was not split, so that they reach across the places where a
pattern cuts, and a wrong cut changes the ids.
"""

import base64
import json
from functools import cache
from pathlib import Path
from typing import Any

import tiktoken
from samples import random_texts
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

SUFFIX = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
REST = rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{BLANKS}"
PATTERNS = {
    "smollm2": [],
    "llama3": [rf"{SUFFIX}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{REST}"],
    "qwen": [rf"{SUFFIX}|{LEAD}\p{{L}}+|\p{{N}}|{REST}"],
    "deepseek-v3": [
        r"\p{N}{1,3}",
        "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        rf"|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{BLANKS}",
    ],
    # The real class of letters lists many more ranges.
    "deepseek-v2": [
        "[\r\n]",
        "\\s?[A-Za-zµÀ-ÖØ-öø-ƺǄ-ʓΣ-ϵϷ-ҁＡ-Ｚ\U00010400-\U0001044f]+",
        "\\s?[!-/:-~！-／：-～‘-‟\u3000-。]+",
        r"\s+$",
        "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
    ],
}
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]"
KIMI_PATTERN = (
    rf"[\p{{Han}}]+|{LEAD}{UPPER}*{LOWER}+{SUFFIX}?|{LEAD}{UPPER}+{LOWER}*{SUFFIX}?"
    rf"|\p{{N}}{{1,3}}|{REST}"
)
KIMI_NAMED = {0: ("[BOS]", True), 1: ("[EOS]", True), 11: ("<|tool_call_begin|>", False)}

# Each of these merges first with the byte after it, which shows whether the two were cut apart.
NEIGHBOURS = "aA1!\t"
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
SYMBOLS = {byte: chr(byte) for byte in _PRINTABLE} | {
    byte: chr(256 + i) for i, byte in enumerate(_OTHERS)
}


@cache
def _learn() -> tuple[dict[str, int], list[tuple[str, str]]]:
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(vocab_size=2500, show_progress=False)
    learner.train_from_iterator(random_texts(seed=0, count=600), trainer)
    first = [(SYMBOLS[ord(c)], SYMBOLS[byte]) for c in NEIGHBOURS for byte in range(0xC2, 0xF5)]
    learnt = [(left, right) for left, right in json.loads(learner.to_str())["model"]["merges"]]
    merges = list(dict.fromkeys(first + learnt))
    # No merge leads to the last two, so only `ignore_merges` finds them.
    tokens = [*SYMBOLS.values(), *map("".join, merges), "Ġunmerged", "unmerged"]
    return {token: i for i, token in enumerate(dict.fromkeys(tokens))}, merges


def make_tokenizer(name: str) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(*_learn(), ignore_merges=name == "llama3"))
    steps: list[Any] = [
        pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in PATTERNS[name]
    ]
    if name in ("smollm2", "deepseek-v2"):
        steps.append(pre_tokenizers.Digits(individual_digits=True))
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=name == "smollm2"))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    if name == "qwen":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|bos|>", "<｜end▁of▁text｜>"])
    tokenizer.add_tokens(
        [
            AddedToken("<think>", normalized=False),
            AddedToken("<think>>", normalized=False),
            AddedToken("<e\u0301>", normalized=True),
            AddedToken("<left>", lstrip=True),
            AddedToken("<right>", rstrip=True),
            AddedToken("lone", single_word=True),
        ]
    )
    if name == "llama3":
        bos = ("<|bos|>", tokenizer.token_to_id("<|bos|>"))
        template = processors.TemplateProcessing(single="<|bos|> $A", special_tokens=[bos])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    return tokenizer


def write_kimi(folder: Path) -> tiktoken.Encoding:
    """Writes tiktoken.model and tokenizer_config.json, and returns what they mean to tiktoken."""
    byte_of = {symbol: byte for byte, symbol in SYMBOLS.items()}
    ranks = {bytes(byte_of[c] for c in token): rank for token, rank in _learn()[0].items()}
    lines = (b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items())
    (folder / "tiktoken.model").write_bytes(b"".join(lines))
    named = {
        len(ranks) + offset: {"content": content, "special": special}
        for offset, (content, special) in KIMI_NAMED.items()
    }
    config = {"added_tokens_decoder": named, "bos_token": "[BOS]", "eos_token": "[EOS]"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    special = {
        str(named[i]["content"]) if i in named else f"<|reserved_token_{i}|>": i
        for i in range(len(ranks), len(ranks) + 256)
    }
    return tiktoken.Encoding(
        "kimi", pat_str=KIMI_PATTERN, mergeable_ranks=ranks, special_tokens=special
    )
