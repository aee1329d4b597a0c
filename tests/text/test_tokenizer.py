"""Ids and text equal those of `tokenizers` and `tiktoken`."""

import os
from itertools import pairwise
from pathlib import Path
from random import Random
from unicodedata import combining

import pytest
from probe import ROOT, ROUNDS, RefusedError
from samples import random_texts
from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from vocabularies import NEIGHBOURS, PATTERNS, make_tokenizer, write_kimi

from support.checkpoints import download_smollm
from support.granite import download_granite_tokenizer

# More checkpoint folders to compare on, separated by colons.
FOLDERS = [each for each in os.environ.get("TEXT_TEST_TOKENIZERS", "").split(":") if each]


def load(probe, name, scratch):
    """Loads a tokenizer into the probe, and returns the same one from `tokenizers`."""
    if name in PATTERNS:
        folder = scratch
        make_tokenizer(name).save(str(folder / "tokenizer.json"))
    elif name == "real-smollm2":
        folder = download_smollm()
    elif name == "real-granite":
        folder = download_granite_tokenizer()
    else:
        folder = ROOT / name
    probe("load_tokenizer", folder=folder)
    return Tokenizer.from_file(str(Path(folder) / "tokenizer.json"))


def load_encoder(probe, name, scratch):
    if name == "kimi":
        encoding = write_kimi(scratch)
        probe("load_tokenizer", folder=scratch)
        return lambda text: encoding.encode(text, allowed_special="all")
    reference = load(probe, name, scratch)
    return lambda text: reference.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize(
    "name", [*PATTERNS, "real-smollm2", "real-granite", "tests/data/tiny-v3", *FOLDERS]
)
def test_random_text_and_ids_match_tokenizers(probe, tmp_path, name):
    reference = load(probe, name, tmp_path)
    size = reference.get_vocab_size()
    assert probe("describe")["size"] == size
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    for text in random_texts(1, 400 * ROUNDS, [*added, " unmerged"]):
        expected = reference.encode(text, add_special_tokens=False).ids
        assert probe("encode", text=text) == expected, ascii(text)
    random = Random(2)
    for _ in range(100 * ROUNDS):
        ranges = [(0, 300), (0, size), (size - 12, size + 3)]
        ids = [random.randrange(*random.choice(ranges)) for _ in range(random.randrange(12))]
        for skip in (False, True):
            expected = reference.decode(ids, skip_special_tokens=skip)
            assert probe("decode", ids=ids, skip_special=skip) == expected, ids


@pytest.mark.parametrize("name", ["qwen", "deepseek-v3", "tests/data/tiny-v3"])
def test_offsets_match_tokenizers(probe, tmp_path, name):
    reference = load(probe, name, tmp_path)
    added = [token.content for token in reference.get_added_tokens_decoder().values()]
    for text in random_texts(5, 400 * ROUNDS, added):
        encoded = reference.encode(text)
        # `tokenizers` counts the white space that a token strips as the token's own.
        expected = [
            text.index("<left>", begin) if token == reference.token_to_id("<left>") else begin
            for token, (begin, _) in zip(encoded.ids, encoded.offsets, strict=True)
        ]
        for offset, begin in zip(probe("offsets", text=text), expected, strict=True):
            low, high = sorted([offset, begin])
            # NFC reorders a character's combining marks, so a token has no one place among them.
            in_marks = name == "qwen" and all(map(combining, text[low + 1 : high + 1]))
            assert offset == begin or in_marks, ascii(text)


def test_offsets_pass_over_what_has_no_token_and_what_has_no_text(probe, tmp_path):
    reference = load(probe, "real-smollm2", tmp_path)
    text = "a\x04b<|im_start|> red"
    assert reference.encode(text).tokens == ["a", "b", "<|im_start|>", "Ġred"]
    assert probe("offsets", text=text) == [text.index(each) for each in "ab< "]

    reference = load(probe, "llama3", tmp_path)
    text = "<|bos|>1<think>"
    assert reference.encode(text).tokens == ["<|bos|>", "<|bos|>", "1", "<think>"]
    assert probe("offsets", text=text, add_special=True) == [0, 0, 7, 8]


def test_offsets_follow_added_tokens_that_match_more_or_other_bytes(probe, tmp_path):
    reference = make_tokenizer("deepseek-v2")
    reference.add_tokens(["÷", "é"])
    reference.save(str(tmp_path / "tokenizer.json"))
    probe("load_tokenizer", folder=tmp_path)
    text = "6÷2 é 韓 <right>\u1680\u180e the end"
    assert probe("offsets", text=text) == [begin for begin, _ in reference.encode(text).offsets]


def test_random_text_and_ids_match_tiktoken(probe, tmp_path):
    reference = write_kimi(tmp_path)
    described = probe("load_tokenizer", folder=tmp_path)
    assert described["size"] == reference.n_vocab
    assert described["eos"] == reference.encode_single_token("[EOS]")
    extras = ["[BOS]", "<|tool_call_begin|>", reference.decode([reference.n_vocab - 1]), "unmerged"]
    for text in random_texts(3, 600 * ROUNDS, extras):
        ids = reference.encode(text, allowed_special="all")
        assert probe("encode", text=text) == ids, ascii(text)
        assert probe("decode", ids=ids[1::2]) == reference.decode(ids[1::2])
    ids = probe("encode", text="a[EOS]<|tool_call_begin|>")
    assert probe("decode", ids=ids, skip_special=True) == "a<|tool_call_begin|>"


@pytest.mark.parametrize("name", ["smollm2", "qwen", "deepseek-v3", "kimi"])
def test_characters_are_classed_as_in_the_reference(probe, tmp_path, name):
    """Takes every 50th character, or all of them with 50 rounds."""
    encode = load_encoder(probe, name, tmp_path)
    codes = [*range(0x80, 0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200)]
    # One whose category changed, and some that are newer than PCRE2's tables.
    codes = [0x1171E, 0x1C89, 0x11F50, 0x2EBF0, 0x1FAE9, *codes[:: max(1, 50 // ROUNDS)]]
    for start in range(0, len(codes), 16):
        characters = map(chr, codes[start : start + 16])
        text = "".join(f"{before}{c}\n" for c in characters for before in NEIGHBOURS)
        assert probe("encode", text=text) == encode(text), ascii(text)


def test_composition_matches_tokenizers(probe, tmp_path):
    reference = load(probe, "qwen", tmp_path)
    codes = [*range(0x300, 0x3400), *range(0xF900, 0x1F000), *range(0x2F800, 0x2FA20)]
    codes = codes[:: max(1, 50 // ROUNDS)]
    for start in range(0, len(codes), 16):
        characters = map(chr, codes[start : start + 16])
        text = "".join(f"a\u0345{c}\u0334\u0301 {c}{c}\u0323 가{c} " for c in characters)
        composed = probe("decode", ids=probe("encode", text=text))
        assert ascii(composed) == ascii(reference.normalizer.normalize_str(text))


@pytest.mark.parametrize(
    ("pattern", "behavior"),
    [(r"\d+|\D", "isolated"), (r"[\S]{2}|\u4f60", "isolated"), (r"\p{Han}+|\P{L}+", "removed")],
)
def test_other_patterns_are_read_as_oniguruma_reads_them(probe, tmp_path, pattern, behavior):
    reference = make_tokenizer("llama3")
    split = pre_tokenizers.Split(Regex(pattern), behavior, invert=behavior == "removed")
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    reference.pre_tokenizer = pre_tokenizers.Sequence([split, to_bytes])
    reference.save(str(tmp_path / "tokenizer.json"))
    probe("load_tokenizer", folder=tmp_path)
    for text in random_texts(4, 100 * ROUNDS):
        assert probe("encode", text=text, add_special=True) == reference.encode(text).ids


@pytest.mark.parametrize("name", [*PATTERNS, "kimi"])
def test_runs_match_the_reference(probe, tmp_path, name):
    encode = load_encoder(probe, name, tmp_path)
    for unit in ["a", "A", " ", "\n", "7", "!", "你", "\u0301\u0323", " \n", "<"]:
        assert probe("encode", text=unit * 700 + "7") == encode(unit * 700 + "7")


def use_merges(probe, folder, merges):
    """Loads a tokenizer with these merges that splits nothing, and has no token for a space."""
    tokens = dict.fromkeys([*(symbol for pair in merges for symbol in pair), *map("".join, merges)])
    reference = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, merges))
    reference.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    reference.save(str(folder / "tokenizer.json"))
    probe("load_tokenizer", folder=folder)
    return reference


def test_a_long_piece_is_merged_as_a_whole(probe, tmp_path):
    """It is merged in windows, which must not show, whatever the order of the merges."""
    random = Random(13)
    for _ in range(10 * ROUNDS):
        tokens, merges = ["a", "b"], [("a", "b")]
        while len(merges) < 30:
            pair = (random.choice(tokens), random.choice(tokens))
            if "".join(pair) not in [*tokens, "ab"]:
                tokens.append("".join(pair))
                merges.append(pair)
        random.shuffle(merges)
        reference = use_merges(probe, tmp_path, merges)
        units = random.choices([*tokens, " "], k=8)
        text = "".join(unit * random.randrange(4000 // len(unit)) for unit in units)
        text += "".join(random.choices("ab", k=9000))
        assert probe("encode", text=text) == reference.encode(text).ids


def test_a_merge_can_depend_on_text_far_after_it(probe, tmp_path):
    """Later pairs merge first, so the last letter decides how all the others pair up."""
    letters = "".join(map(chr, range(33, 127)))
    reference = use_merges(probe, tmp_path, list(pairwise(letters))[::-1])
    for start in range(4096 - len(letters), 4096, 7):
        text = "!" * start + letters
        assert probe("encode", text=text) == reference.encode(text).ids


def test_a_long_text_is_normalized_as_a_whole(probe, tmp_path):
    reference = load(probe, "qwen", tmp_path)
    for unit in ["e\u0301\u0323", "\u1100\u1161\u11a8", "\u09c7\u09be"]:
        for start in range(len(unit.encode())):
            text = "." * (16376 + start) + unit * 3
            assert probe("encode", text=text) == reference.encode(text).ids


@pytest.mark.parametrize(
    ("name", "unit", "refusal"),
    [
        *[("llama3", unit, "over 20000 tokens") for unit in ["a", " ", "7", "<think>"]],
        *[(name, " ", "over 20000 tokens") for name in ["deepseek-v2", "kimi"]],
        ("qwen", "a", "over 20000 tokens"),
        ("qwen", "\u0301\u0323", "over 1 MiB of combining marks in a row"),
    ],
)
def test_a_run_past_the_limit_is_refused_in_little_memory(probe, tmp_path, name, unit, refusal):
    load_encoder(probe, name, tmp_path)
    size, before = 4 << 20, probe.peak_memory()
    with pytest.raises(RefusedError, match=refusal):
        probe("round_trip", text=unit, times=size // len(unit.encode()), max_tokens=20_000)
    assert probe.peak_memory() - before < 4 * size


RUNS = [
    *[(name, " ") for name in [*PATTERNS, "kimi"]],
    *[("llama3", unit) for unit in ["a", "7", " \n", "<"]],
    *[("kimi", unit) for unit in ["A", "你"]],
    ("qwen", "\u0301\u0323"),
]
# These reach the three steps that could take quadratic time: splitting, merging and NFC.
QUADRATIC_RISKS = [("deepseek-v2", " "), ("qwen", "\u0301\u0323")]


@pytest.mark.parametrize(
    ("name", "unit", "total_bytes"),
    [
        *[(*run, 1_000_000 if run in QUADRATIC_RISKS else 30_000) for run in RUNS],
        *[
            pytest.param(*run, 1_000_000, marks=pytest.mark.long)
            for run in RUNS
            if run not in QUADRATIC_RISKS
        ],
    ],
)
def test_a_long_run_is_encoded(probe, tmp_path, name, unit, total_bytes):
    """On a megabyte, quadratic work would never end, and backtracking would meet PCRE2's limits."""
    load_encoder(probe, name, tmp_path)
    size = len(unit.encode())
    count = total_bytes // size
    assert probe("round_trip", text=unit, times=count, end="7") == count * size + 1


@pytest.mark.parametrize(
    "bad", [b"\xff", b"\xc0\x80", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe4"]
)
def test_text_that_is_not_utf8_is_refused(probe, bad):
    probe("load_tokenizer", folder=ROOT / "tests/data/tiny-v3")
    with pytest.raises(RefusedError, match="not valid UTF-8 at byte 2"):
        probe("encode", text="ok", extra_bytes=list(bad))
