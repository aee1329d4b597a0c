"""Whole chat templates give jinja2's text, and are found where transformers finds them."""

import json
import os
from itertools import product
from pathlib import Path
from random import Random

import pytest
from conversations import random_variables
from jinja_reference import outcomes, render
from probe import ROOT, ROUNDS, RefusedError

from support.checkpoints import download_smollm
from support.formats import WEATHER
from support.granite import download_granite_tokenizer

OWN = ROOT / "tests/text/tools.jinja"
# Published templates have their own licences, so they are kept outside the project.
PUBLISHED = Path(os.environ.get("TEXT_TEST_TEMPLATES", ROOT / "../shared/data/chat-templates"))
HELLO = {"messages": [{"role": "user", "content": "Hello\r\n"}], "add_generation_prompt": True}


def compare_conversations(probe, source):
    random = Random(7)
    rendered = 0
    for _ in range(60 * ROUNDS):
        variables = random_variables(random)
        ours, theirs = outcomes(probe, source, variables)
        assert ours == theirs, variables
        rendered += theirs is not None
    assert rendered > 25 * ROUNDS


def configure(folder, name="tokenizer_config.json", **settings):
    (folder / name).write_text(json.dumps(settings, indent=1))


def load_and_render(probe, folder, file="", **variables):
    probe("load_template", folder=folder, file=file)
    return probe("render", variables=HELLO | variables)


def test_a_template_with_tools_matches_jinja2(probe):
    compare_conversations(probe, OWN.read_text())


@pytest.mark.parametrize("name", ["tiny-v3", "smollm2"])
def test_a_checkpoints_template_matches_jinja2(probe, name):
    folder = download_smollm() if name == "smollm2" else ROOT / "tests/data" / name
    config = json.loads((folder / "tokenizer_config.json").read_text())
    compare_conversations(probe, config["chat_template"])
    bos = config["bos_token"] if name == "smollm2" else config["bos_token"]["content"]
    expected = render(config["chat_template"], HELLO | {"bos_token": bos})
    assert load_and_render(probe, folder) == expected


def test_granites_template_matches_jinja2(probe):
    config = json.loads((download_granite_tokenizer() / "tokenizer_config.json").read_text())
    source = config["chat_template"]
    compare_conversations(probe, source)
    for system, tools, documents, controls in product(
        [[], [{"role": "system", "content": "Be brief."}]],
        [{}, {"tools": [WEATHER]}],
        [{}, {"documents": [{"text": "One."}, {"title": "b", "text": "Twö."}]}],
        [{}, {"controls": {"length": "short"}}, {"controls": ["citations", "hallucinations"]}],
    ):
        messages = [*system, {"role": "user", "content": "Hello"}]
        variables = HELLO | {"messages": messages} | tools | documents | controls
        assert probe.render(source, variables) == render(source, variables)


@pytest.mark.parametrize("path", sorted(PUBLISHED.glob("*.jinja")), ids=lambda path: path.stem)
def test_a_published_template_matches_jinja2(probe, path):
    compare_conversations(probe, path.read_text())


@pytest.mark.parametrize(("bom", "line_end"), [("\ufeff", "\n"), ("", "\r\n"), ("\ufeff", "\r")])
def test_bom_and_line_ends_change_nothing(probe, bom, line_end):
    source = OWN.read_text()
    assert probe.render(bom + source.replace("\n", line_end), HELLO) == render(source, HELLO)


def test_the_flag_comes_before_the_file_and_the_file_before_the_configuration(probe, tmp_path):
    with pytest.raises(RefusedError, match=r"no chat template.*--chat-template"):
        load_and_render(probe, tmp_path)
    configure(tmp_path, chat_template="config")
    assert load_and_render(probe, tmp_path) == "config"
    (tmp_path / "chat_template.jinja").write_text("file\n")
    assert load_and_render(probe, tmp_path) == "file"
    (tmp_path / "mine").write_text("flag")
    assert load_and_render(probe, tmp_path, tmp_path / "mine") == "flag"


def test_a_request_with_tools_takes_the_template_named_tool_use(probe, tmp_path):
    named = [{"name": name, "template": name} for name in ["rag", "tool_use", "default"]]
    configure(tmp_path, chat_template=named)
    assert load_and_render(probe, tmp_path, tools=None) == "default"
    assert load_and_render(probe, tmp_path, tools=[{}]) == "tool_use"


def test_special_tokens_are_defaults(probe, tmp_path):
    source = "{{ bos_token }} {{ eos_token }} {{ pad_token is defined }} {{ tools }}"
    configure(tmp_path, chat_template=source, bos_token={"content": "<s>"}, pad_token=None)
    configure(tmp_path, "special_tokens_map.json", eos_token="</s>")
    assert load_and_render(probe, tmp_path) == "<s> </s> False None"
    assert load_and_render(probe, tmp_path, bos_token="x") == "x </s> False None"


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        ("{{ 1 }}".encode("utf-16"), "not valid UTF-8 at byte 0"),
        ("café".encode("cp1252"), "not valid UTF-8 at byte 3"),
        (b"\r\n\r\n{% if x %}", "line 3.*endif"),
        ("{{ ‘a’ }}".encode(), "line 1: unexpected ‘"),
    ],
)
def test_a_file_that_cannot_be_used_is_named(probe, tmp_path, content, named):
    if content is not None:
        (tmp_path / "mine.jinja").write_bytes(content)
    with pytest.raises(RefusedError, match=rf"mine\.jinja.*{named}"):
        probe("load_template", folder=tmp_path, file=tmp_path / "mine.jinja")


def test_a_raised_exception_gives_its_own_text_and_spoils_nothing(probe):
    with pytest.raises(RefusedError, match=r"^there is nothing to answer$"):
        probe.render(OWN.read_text(), {"messages": []})
    assert probe("render", variables=HELLO) == render(OWN.read_text(), HELLO)


def test_a_long_conversation_is_within_the_limits(probe):
    turns = [{"role": role, "content": "word " * 40} for role in ["user", "assistant"]]
    variables = {"messages": turns * 5000}
    assert probe.render(OWN.read_text(), variables) == render(OWN.read_text(), variables)
