"""Tokenizer files as they are saved in practice, and those that must be refused."""

import json
from random import Random

import pytest
from probe import ROUNDS, RefusedError
from vocabularies import make_tokenizer, write_kimi

BOM = b"\xef\xbb\xbf"
TEXT = "The 1234567 camelCase\r\n你好"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False}


def save(folder, name, content):
    (folder / name).write_text(json.dumps(content, indent=1))


def resave_on_windows(folder):
    for path in folder.iterdir():
        path.write_bytes(BOM + path.read_bytes().replace(b"\n", b"\r\n"))


def split(pattern, behavior="Isolated"):
    step = {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [step, BYTE_LEVEL]}}


def small_file():
    return {
        "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
        "pre_tokenizer": BYTE_LEVEL,
    }


def test_bom_crlf_and_merges_as_strings_change_nothing(probe, tmp_path):
    reference = make_tokenizer("llama3")
    file = json.loads(reference.to_str())
    file["model"]["merges"] = [" ".join(pair) for pair in file["model"]["merges"]]
    save(tmp_path, "tokenizer.json", file)
    save(tmp_path, "tokenizer_config.json", {"eos_token": "<｜end▁of▁text｜>"})
    resave_on_windows(tmp_path)
    eos = probe("load_tokenizer", folder=tmp_path)["eos"]
    assert eos == reference.token_to_id("<｜end▁of▁text｜>")
    assert probe("encode", text=TEXT, add_special=True) == reference.encode(TEXT).ids


def test_bom_and_crlf_change_nothing_in_a_tiktoken_file(probe, tmp_path):
    reference = write_kimi(tmp_path)
    resave_on_windows(tmp_path)
    probe("load_tokenizer", folder=tmp_path)
    assert probe("encode", text=TEXT) == reference.encode(TEXT)


@pytest.mark.parametrize("name", ["deepseek-v3", "llama3"])
def test_add_bos_token_gives_one_bos_with_or_without_a_post_processor(probe, tmp_path, name):
    reference = make_tokenizer(name)
    reference.save(str(tmp_path / "tokenizer.json"))
    config = {"add_bos_token": True, "bos_token": {"content": "<|bos|>"}}
    save(tmp_path, "tokenizer_config.json", config)
    probe("load_tokenizer", folder=tmp_path)
    expected = reference.encode("<|bos|>" + TEXT, add_special_tokens=False).ids
    assert probe("encode", text=TEXT, add_special=True) == expected
    assert probe("encode", text=TEXT) == expected[1:]


def test_a_token_may_be_listed_in_the_configuration_alone(probe, tmp_path):
    save(tmp_path, "tokenizer.json", small_file())
    save(tmp_path, "tokenizer_config.json", {"added_tokens_decoder": {"3": {"content": "<x>"}}})
    probe("load_tokenizer", folder=tmp_path)
    assert probe("encode", text="ab<x>a") == [2, 3, 0]
    assert [probe("find", text=text) for text in ["<x>", "ab", "<x"]] == [3, 2, -1]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": {"type": "Unigram"}}, "model Unigram"),
        ({"model": {"dropout": 0.1}}, "dropout"),
        ({"model": {"byte_fallback": True}}, "byte_fallback"),
        ({"model": {"end_of_word_suffix": "</w>"}}, "end_of_word_suffix"),
        ({"model": {"merges": ["b a"]}}, 'merge "b a"'),
        ({"model": {"vocab": {"a": 2**40}}}, "a token's id"),
        ({"model": {"vocab": {"a": -1}}}, "a token's id"),
        ({"model": {"vocab": []}}, "malformed"),
        ({"model": {"vocab": {}, "merges": []}}, "vocabulary is empty"),
        ({"normalizer": {"type": "NFKC"}}, "normalizer NFKC"),
        ({"pre_tokenizer": {"type": "Metaspace"}}, "pre-tokenizer Metaspace"),
        ({"pre_tokenizer": None}, "no ByteLevel"),
        ({"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}, "add_prefix_space"),
        ({"decoder": {"type": "WordPiece"}}, "decoder WordPiece"),
        ({"post_processor": {"type": "RobertaProcessing"}}, "RobertaProcessing"),
        (split({"Regex": "a"}, "MergedWithNext"), "MergedWithNext"),
        (split({"String": "a"}), "String"),
        (split({"Regex": r"\w+"}), r"\\w is not supported"),
        (split({"Regex": "[a[b]]"}), "nested"),
        (split({"Regex": "a*"}), "empty matches"),
        (split({"Regex": "(a"}), "parenthesis"),
    ],
)
def test_what_is_unsupported_or_wrong_is_named(probe, tmp_path, change, named):
    file = small_file()
    save(
        tmp_path,
        "tokenizer.json",
        file | change | {"model": file["model"] | change.get("model", {})},
    )
    with pytest.raises(RefusedError, match=rf"tokenizer\.json.*{named}"):
        probe("load_tokenizer", folder=tmp_path)


def test_a_pattern_that_backtracks_without_end_fails_one_text(probe, tmp_path):
    save(tmp_path, "tokenizer.json", small_file() | split({"Regex": "(a|aa)+$"}))
    probe("load_tokenizer", folder=tmp_path)
    with pytest.raises(RefusedError, match="cannot split the text"):
        probe("encode", text="a" * 100 + "b")
    assert probe("encode", text="ab") == [2]


def test_missing_and_cut_off_files_are_named(probe, tmp_path):
    with pytest.raises(RefusedError, match=r"has no tokenizer\.json or tiktoken\.model"):
        probe("load_tokenizer", folder=tmp_path)
    write_kimi(tmp_path)
    lines = (tmp_path / "tiktoken.model").read_text().splitlines(keepends=True)
    for text, named in [
        ("".join(lines[:300]) + "YW", "line 301"),
        ("".join(lines[:300]), "has 300 tokens"),
        ("".join(lines[1:]), "no token for the byte 33"),
    ]:
        (tmp_path / "tiktoken.model").write_text(text)
        with pytest.raises(RefusedError, match=rf"tiktoken\.model.*{named}"):
            probe("load_tokenizer", folder=tmp_path)
    (tmp_path / "tokenizer.json").write_text('{"model": {')
    with pytest.raises(RefusedError, match=r"tokenizer\.json is not valid JSON"):
        probe("load_tokenizer", folder=tmp_path)


def test_a_field_of_any_wrong_type_loads_or_names_the_file(probe, tmp_path):
    whole = json.loads(make_tokenizer("llama3").to_str()) | {"model": small_file()["model"]}
    random = Random(5)
    errors = []
    for _ in range(300 * ROUNDS):
        parent = file = json.loads(json.dumps(whole))
        while True:
            key = random.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not (parent[key] and isinstance(parent[key], dict | list)) or random.random() < 0.2:
                break
            parent = parent[key]
        parent[key] = random.choice([None, True, -1, 2**70, 0.5, "", "\\", "\\p{", [], [[]], {}])
        save(tmp_path, "tokenizer.json", file)
        try:
            probe("load_tokenizer", folder=tmp_path)
        except RefusedError as error:
            errors.append(str(error))
        else:
            probe("decode", ids=probe("encode", text="ab <left> lone", add_special=True))
    assert errors and all("tokenizer.json" in error for error in errors)
