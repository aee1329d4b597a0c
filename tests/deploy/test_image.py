"""The image's default command, as a process on a host of its own."""

import json
import re

from containers import Containers, expect_answer
from programs import DEPLOY, attempt

from support.front_end import TINY_V3


def default_command():
    text = (DEPLOY / "Dockerfile").read_text()
    lists = re.findall(r"^(?:ENTRYPOINT|CMD) (.*)", text, re.MULTILINE)
    return [word for each in lists for word in json.loads(each)]


def test_it_refuses_to_start_without_a_key_before_it_looks_for_the_model(prefix, tmp_path):
    with Containers(prefix, tmp_path, [["tandem"]]) as containers:
        process = containers.start("tandem", default_command(), {"TANDEM_MODEL": "/no/such/folder"})
        assert process.wait() == 1
        assert "TANDEM_API_KEY" in process.stderr


def test_with_a_key_it_serves_only_that_key(prefix, tmp_path):
    env = {"TANDEM_MODEL": str(TINY_V3), "TANDEM_THREADS": "1", "TANDEM_API_KEY": "me: key"}
    with Containers(prefix, tmp_path, [["tandem"]]) as containers:
        assert containers.start("tandem", default_command(), env).ready
        server = f"{containers.address('tandem')}:50051"
        expect_answer(prefix, server, {"TANDEM_API_KEY": "key"})
        refused = attempt(prefix / "bin/tandem", "status", "--server", server)
        assert "the API key is missing" in refused.stderr
