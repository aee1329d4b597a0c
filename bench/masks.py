"""Measures the cost of a schema: compiling its grammar, and computing each token's mask.

    PYTHONPATH=tests/e2e build/venv/bin/python bench/masks.py FOLDER

FOLDER holds a tokenizer. No model runs: the masks come from random walks through the grammar.
"""

import statistics
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from support.masks import MaskProbe
from support.schemas import record

STRING = {"type": "string"}
PERSON = record(
    name=STRING,
    age={"type": "integer", "minimum": 0, "maximum": 150},
    born=STRING | {"format": "date"},
    tags={"type": "array", "items": STRING},
)
SCHEMAS: dict[str, Any] = {
    "any object": {"type": "object"},
    "a record of 4 fields": PERSON,
    "100 optional strings": {"properties": {f"p{i}": STRING for i in range(100)}},
    "`maxLength` 100": STRING | {"maxLength": 100},
    "`maxLength` 200": STRING | {"maxLength": 200},
    "250 branches that begin alike": {
        "anyOf": [record(a=STRING, b={"const": i}) for i in range(250)]
    },
}


def measure(folder: Path, schema: Any) -> tuple[float, ...]:
    with closing(MaskProbe(folder)) as probe:
        # The first grammar pays for sorting the vocabulary.
        probe.ask({"const": 0})
        reply = probe.ask(schema, walks=16)
    masks = [1e6 * seconds for seconds in reply["mask_seconds"]]
    slow = statistics.quantiles(masks, n=100)[-1]
    return 1e3 * reply["compile_seconds"], statistics.mean(masks), slow


def main() -> None:
    print("| schema | compile, ms | mean mask, µs | 99th percentile, µs |")
    print("|---|---|---|---|")
    for name, schema in SCHEMAS.items():
        rounds = [measure(Path(sys.argv[1]), schema) for _ in range(5)]
        cells = [
            f"{statistics.median(each):,.0f} ({min(each):,.0f}–{max(each):,.0f})"
            for each in zip(*rounds, strict=True)
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
