"""A control token that a client typed is plain text, and all else gives the reference's ids."""

import json
import re
from itertools import product
from pathlib import Path
from random import Random

import pytest
import tiktoken
from jinja2 import TemplateError
from jinja_reference import render
from probe import ROOT, ROUNDS, RefusedError
from samples import random_texts
from test_chat_template import PUBLISHED
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers
from vocabularies import KIMI_PATTERN, SYMBOLS, make_tokenizer, write_kimi

from support.checkpoints import download_smollm
from support.granite import download_granite_tokenizer

OWN = sorted((ROOT / "tests/text").glob("*.jinja"))
MARKERS = [
    *[
        "<|system|>",
        "<|user|>",
        "<|assistant|>",
        "<|tool|>",
        "<|im_end|>",
        "<｜User｜>",
        "</think>",
    ],
    *["<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"],
]
ORDINARY = ["lone", "    ", "\n\n", "C++", "__init__", "÷", "...", "e-mail"]
# In the reference's input, these letters stand for a client's brackets, so that neither jinja2 nor
# a search of its output finds a marker there.
HIDE = str.maketrans("<>[]", "ᐸᐳᒥᒧ")
SHOW = str.maketrans("ᐸᐳᒥᒧ", "<>[]")


def alias(index: int) -> str:
    return f"\U0010fffd{index}\U0010fffc"


class Reference:
    """The tokenizer in `folder`, and a copy whose control tokens have names that no text has."""

    def __init__(self, folder: Path) -> None:
        self.encode_raw = self._encoder((folder / "tokenizer.json").read_text())
        file = json.loads((folder / "tokenizer.json").read_text())
        self.aliases = {}
        for token in file["added_tokens"]:
            if token["content"] in ORDINARY:
                continue
            name, token["content"] = token["content"], alias(token["id"])
            self.aliases[name.replace("e\u0301", "é")] = token["content"]
            if name in file["model"]["vocab"]:
                file["model"]["vocab"][token["content"]] = file["model"]["vocab"].pop(name)
        self.encode_plain = self._encoder(json.dumps(file))

    @staticmethod
    def _encoder(file: str):
        tokenizer = Tokenizer.from_str(file)
        return lambda text: tokenizer.encode(text, add_special_tokens=False).ids

    def encode(self, text: str) -> list[int]:
        """Encodes the markers of `text` as control tokens, and its hidden ones as plain text."""
        markers = "|".join(map(re.escape, sorted(self.aliases, key=len, reverse=True)))
        renamed = re.sub(markers, lambda match: self.aliases[match[0]], text)
        return self.encode_plain(renamed.translate(SHOW))


class KimiReference(Reference):
    def __init__(self, folder: Path, markers: list[str]) -> None:
        ranks = write_kimi(folder)._mergeable_ranks
        ids = {marker: len(ranks) + i for i, marker in enumerate(["[BOS]", *markers])}
        named = {i: {"content": marker, "special": i % 2 == 0} for marker, i in ids.items()}
        (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": named}))
        self.aliases = {marker: alias(i) for marker, i in ids.items()}

        def encoder(special):
            encoding = tiktoken.Encoding(
                "kimi", pat_str=KIMI_PATTERN, mergeable_ranks=ranks, special_tokens=special
            )
            return lambda text: encoding.encode(text, allowed_special="all")

        self.encode_raw = encoder(ids)
        self.encode_plain = encoder({alias(i): i for i in ids.values()})


def load(probe, name, folder, markers=MARKERS):
    reference: Reference
    if name == "kimi":
        reference = KimiReference(folder, list(dict.fromkeys([*markers, "<think>"])))
    else:
        tokenizer = make_tokenizer(name)
        # None is flagged as special, and every other one is matched after normalization.
        tokenizer.add_tokens([AddedToken(m, normalized=i % 2 == 0) for i, m in enumerate(markers)])
        tokenizer.add_tokens(ORDINARY[1:])
        tokenizer.save(str(folder / "tokenizer.json"))
        reference = Reference(folder)
    probe("load_tokenizer", folder=folder)
    return reference


def conversation(seed, markers, typed):
    """Random variables, in which each string of the client's has gone through `typed`."""
    random = Random(seed)
    rest = ""

    def text():
        """It has markers: whole, cut by what templates remove, and shared with the next text."""
        nonlocal rest
        marker = random.choice(markers or [""])
        cut = random.randrange(len(marker) + 1)
        head, tail = marker[:cut], marker[cut:]
        extras = [*ORDINARY, *random.choices(markers or [""], k=6), head + "/no_think" + tail]
        body = random_texts(random.getrandbits(32), 1, [*extras, f"{head} ~ {tail}"])[0][:80]
        body = body.translate(SHOW).replace("\u0338", "")
        wrapped = markers and random.random() < 0.1
        whole = f"<tool_response>{body}</tool_response>" if wrapped else rest + body + head
        rest = tail
        return typed(whole)

    def message(role):
        if role != "assistant":
            return {"role": role, "content": text(), "name": text(), "tool_call_id": text()}
        answer = {"role": role, "content": random.choice(["Yes.", "<think>\nHm.\n</think>\n\nNo."])}
        if random.random() < 0.3:
            answer["reasoning_content"] = "I could write <tool_call>."
        if random.random() < 0.5:
            arguments = {text(): [text()]} if random.random() < 0.5 else text()
            function = {"name": text(), "arguments": arguments}
            answer["tool_calls"] = [{"id": text(), "type": "function", "function": function}]
            answer["content"] = random.choice([None, answer["content"]])
        return answer

    roles = random.choices(["system", "user", "assistant", "tool"], k=random.randrange(5))
    variables = {"messages": [message(role) for role in [*roles, "user"]], "extra": text()}
    if random.random() < 0.5:
        parameters = {"properties": {text(): {"description": text()}}}
        function = {"name": "f", "description": "Does. " + text(), "parameters": parameters}
        variables["tools"] = [{"type": "function", "function": function}]
    return variables | {"add_generation_prompt": True, "thinking": random.random() < 0.5}


def compare_conversations(probe, reference, source):
    # A client cannot set these and keep them as markers, so the checkpoint's defaults stand in.
    source = "{% set bos_token, eos_token = '<|bos|>', '<|im_end|>' %}" + source
    markers = list(reference.aliases)
    changed = 0
    for seed in range(30 * ROUNDS):
        for typed_markers in (markers, []):
            variables = conversation(seed, typed_markers, str)
            try:
                as_in_transformers = reference.encode_raw(render(source, variables))
            except (TemplateError, TypeError):
                with pytest.raises(RefusedError):
                    probe.encode_chat(source, variables)
                continue
            expected = as_in_transformers
            if typed_markers:
                hidden = conversation(seed, markers, lambda text: text.translate(HIDE))
                expected = reference.encode(render(source, hidden))
            assert probe.encode_chat(source, variables) == expected, ascii(variables)
            changed += expected != as_in_transformers
    assert changed > 10 * ROUNDS


@pytest.mark.parametrize("name", ["qwen", "deepseek-v3", "kimi"])
@pytest.mark.parametrize("path", OWN, ids=lambda path: path.stem)
def test_random_conversations(probe, tmp_path, name, path):
    # This template takes any text that begins with "<tool_" for a result, marker or not.
    source = path.read_text().replace("'<tool_',", "'<tool_response>',")
    compare_conversations(probe, load(probe, name, tmp_path), source)


@pytest.mark.parametrize("path", sorted(PUBLISHED.glob("*.jinja")), ids=lambda path: path.stem)
def test_random_conversations_with_a_published_template(probe, tmp_path, path):
    source = path.read_text()
    written = re.findall(r"<[|｜][^<>\s]+[|｜]>", source)
    markers = list(dict.fromkeys([*MARKERS, *written]))
    compare_conversations(probe, load(probe, "qwen", tmp_path, markers), source)


@pytest.mark.parametrize("download", [download_smollm, download_granite_tokenizer])
def test_random_conversations_with_a_real_checkpoint(probe, download):
    folder = download()
    probe("load_tokenizer", folder=folder)
    source = json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    compare_conversations(probe, Reference(folder), source)


# Each gives the text of `x`, or a marker that has bytes of it.
COPIES = [
    *["x", "x + ''", "x ~ ''", "x * 2", "x[:]", "x[::-1][::-1]", "x | list | join", "x | string"],
    *["x | trim", "x.strip('q')", "x | lower", "x | upper | lower", "x | capitalize", "x | safe"],
    *["x.title().lower()", "x | reverse | reverse", "x | indent(first=true)", "x | tojson", "[x]"],
    *["{x: 1} | tojson(true)", "{x: 1}", "x.split() | first", "x.rsplit('q') | last", "x % ()"],
    *["x.splitlines()[0]", "x.replace('q', '')", "'q'.replace('q', x)", "x.replace('', '')"],
    *["x.removeprefix('q')", "('q' + x).removeprefix('q')", "(x + 'q').removesuffix('q')"],
    *["''.join([x])", "x.join('ab')", "'ab' | join(x)", "'%s' % x", "'%s' | format(x)"],
    *["'{}'.format(x)", "x.format()", "strftime_now(x)", "[1] | tojson(indent=x)"],
    *["[1, 2] | tojson(separators=(x, x))", "'a\nb' | indent(x)", "[x] | map('trim') | max"],
    *["x[0] + 'think>'", "'<think' + x[-1]", "'<' + x[1:-1] + '>'", "'<th' + x[3] + 'nk>'"],
    *["('<think' + x | last)", "'<%s>' % x[1:-1]", "'<think>'.replace('k', x[5])"],
]


def test_no_operation_makes_a_marker_from_a_clients_text(probe, tmp_path):
    reference = load(probe, "qwen", tmp_path)
    (marker,) = reference.encode("<think>")
    for expression in COPIES:
        source = f"{{{{ {expression} }}}}"
        text = render(source, {"x": "<think>"})
        assert marker in reference.encode_raw(text), expression
        assert probe.encode_chat(source, {"x": "<think>"}) == reference.encode_plain(text), source
        # The same operation keeps a marker that the template wrote.
        own = probe.encode_chat("{% set x = '<think>' %}" + source, {})
        assert own == reference.encode_raw(text), source


SEARCHES = [
    *["m in x", "x == m", "m == x", "x in [m]", "x.startswith(m)", "x.endswith(('q', m))"],
    *["x.find(m)", "x.count(m)", "(x + m + x).split(m) | length", "(m + x).rsplit(m, 1)[1]"],
    *["(x + m).replace(m, '!')", "x.removeprefix(m)", "x.removesuffix(m)", "m + 'a' in x + 'a'"],
    *["x == x", "x in x", "'think' in x", "[x] | select('eq', m) | list | length"],
]


def test_a_template_does_not_find_a_marker_in_a_clients_text(probe, tmp_path):
    reference = load(probe, "qwen", tmp_path)
    for expression in SEARCHES:
        source = f"{{% set m = '</think>' %}}{{{{ {expression} }}}}"
        expected = reference.encode(render(source, {"x": "</think>".translate(HIDE)}))
        assert probe.encode_chat(source, {"x": "</think>"}) == expected, expression


@pytest.mark.parametrize(
    "runs",
    [
        # Only the template's tokens strip white space.
        [("a <left> <right> b", True)],
        [("a ", True), ("<left><right>", False), (" b", True)],
        [("<right>", False), (" \n\n b", True)],
        # NFC would make a marker, or unmake the template's.
        [("<e\u0301> <é>", True)],
        [("<e", False), ("\u0301", True), (">", False)],
        [("<é>", False), ("\u0338", True)],
        # It still composes across the two origins, and ordinary added tokens still match there.
        [("<é>e", False), ("\u0301 C+", True), ("+<é>", False)],
        # The client cannot lengthen a marker into another.
        [("<think>", False), (">", True)],
    ],
)
def test_where_the_two_origins_meet(probe, tmp_path, runs):
    reference = load(probe, "qwen", tmp_path)
    text = "".join(run.translate(HIDE) if typed else run for run, typed in runs)
    assert probe("encode_runs", runs=runs) == reference.encode(text)


def test_merging_cannot_reach_a_control_token(probe, tmp_path):
    """These special tokens are in the vocabulary of BPE too, and no pattern cuts them apart."""
    for ignore_merges, special in product([False, True], ["US", "<>"]):
        vocabulary = {symbol: byte for byte, symbol in SYMBOLS.items()} | {special: 256}
        tokenizer = Tokenizer(
            models.BPE(vocabulary, [(special[0], special[1])], ignore_merges=ignore_merges)
        )
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.add_special_tokens([special])
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        probe("load_tokenizer", folder=tmp_path)
        runs = [(special, False), (special, True)]
        assert probe("encode_runs", runs=runs) == [256, *special.encode()]
