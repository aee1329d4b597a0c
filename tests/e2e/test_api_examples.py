"""The examples of docs/clients.md and docs/structured-output.md, each run as a program."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from support.formats import FORMATS, write_model
from support.front_end import TINY_V3, FrontEnd
from support.mock_cluster import mock_cluster
from support.process import ROOT, TIMEOUT

PAGES = [(ROOT / f"docs/{name}.md").read_text() for name in ("clients", "structured-output")]
SECTIONS = ["The `openai` package", "A generated gRPC stub"]


def blocks(section, language):
    text = "".join(page.split(f"## {section}\n")[1].split("\n## ")[0] for page in PAGES)
    return re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(scope="module")
def run_example(tmp_path_factory):
    """Runs a section's first block and the one that has `words`, and returns what they print."""
    folder = tmp_path_factory.mktemp("client")
    os.symlink(ROOT / "proto", folder / "proto")
    subprocess.run(["bash", "-ec", *blocks(SECTIONS[1], "sh")], cwd=folder, check=True)

    def run(front_end, section, words):
        set_up, *others = blocks(section, "python")
        (example,) = [block for block in others if words in block]
        set_up = set_up.replace("127.0.0.1:8000", front_end.http).replace(
            "127.0.0.1:50051", front_end.grpc
        )
        command = [sys.executable, "-c", set_up + example]
        return subprocess.check_output(command, cwd=folder, text=True, timeout=TIMEOUT)

    return run


@pytest.fixture(scope="module")
def front_end(tmp_path_factory):
    """tiny-v3, made greedy since the examples set no temperature."""
    folder = shutil.copytree(TINY_V3, tmp_path_factory.mktemp("greedy") / "tiny-v3")
    config = folder / "generation_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"do_sample": False}))
    with FrontEnd(model=folder) as started:
        yield started


@pytest.mark.parametrize("section", SECTIONS)
def test_reasoning(run_example, front_end, section):
    assert run_example(front_end, section, "reasoning_content") == "I add 2 and 3.It is 5."


@pytest.mark.parametrize("section", SECTIONS)
def test_the_tool_loop(run_example, section, tmp_path):
    written = FORMATS["v3.1"]
    calls = written.write(*[("get_weather", json.dumps({"city": c})) for c in ("Lima", "Oslo")])
    with mock_cluster(write_model(tmp_path, written.template()), written) as mock:
        mock.workers.script = [mock.answer_ids(text) for text in (calls, "It is sunny.")]
        assert run_example(mock.front_end, section, "while True") == "It is sunny.\n"
        assert mock.prompt() == mock.prompt(back=2) + calls + (
            "<|im_end|>\n<|im_start|>tool\nSunny in Lima.<|im_end|>\n"
            "<|im_start|>tool\nSunny in Oslo.<|im_end|>\n<|im_start|>assistant\n"
        )


@pytest.mark.parametrize("section", SECTIONS)
def test_parsing_into_a_pydantic_model(run_example, front_end, section):
    printed = run_example(front_end, section, "BaseModel")
    assert re.fullmatch(r"mood='(happy|angry)' stars=[1-5]\n", printed)


@pytest.mark.parametrize("section", SECTIONS)
def test_the_tool_loop_with_a_forced_call(run_example, front_end, section):
    assert re.match(r"Sunny in (Lima|Oslo)\. .", run_example(front_end, section, "for choice in"))
