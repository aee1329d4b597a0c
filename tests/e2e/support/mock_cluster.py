"""A real router with mock workers, which generate the text that a test gives them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from support.formats import CLOCK, WEATHER, Format
from support.front_end import FrontEnd, ask
from support.mock_workers import MockWorkers
from support.replies import every_way

TOOLS = [WEATHER, CLOCK]


class MockCluster:
    def __init__(self, front_end: FrontEnd, workers: MockWorkers, written: Format) -> None:
        self.front_end, self.workers, self.format = front_end, workers, written
        self.tokenizer = Tokenizer.from_file(str(front_end.folder / "tokenizer.json"))

    def answer_ids(self, text: str) -> list[int]:
        return self.tokenizer.encode(text + "<|im_end|>").ids

    def generate(self, text: str, **fields: Any) -> Any:
        """Makes the workers generate `text`, and returns the summary of the router's reply."""
        self.workers.tokens = self.answer_ids(text)
        (choice,) = every_way(self.front_end, ask("Hi", **{"tools": TOOLS} | fields))
        return choice

    def prompt(self, back: int = 1) -> str:
        return self.tokenizer.decode(list(self.workers.sequences[-back].tokens), False)

    def round_trip(self, text: str) -> str:
        """The prompt after the `openai` client has sent a streamed reply back, with results."""
        self.workers.tokens = self.answer_ids(text)
        request: dict[str, Any] = {"model": "v3", "tools": TOOLS} | ask("Hi")
        with self.front_end.client.chat.completions.stream(**request) as stream:
            message = stream.get_final_completion().choices[0].message
        request["messages"].append(message)
        # Tools that run at once finish in any order.
        for call in reversed(message.tool_calls or []):
            result = f"result of {call.function.name}"
            request["messages"].append({"role": "tool", "tool_call_id": call.id, "content": result})
        self.front_end.client.chat.completions.create(**request)
        return self.prompt()


@contextmanager
def mock_cluster(folder: Path, written: Format) -> Iterator[MockCluster]:
    with (
        FrontEnd(model=folder, prefill=0, decode=0) as front_end,
        MockWorkers(front_end) as workers,
    ):
        yield MockCluster(front_end, workers, written)
