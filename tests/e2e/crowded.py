"""Times short requests while a crowd of idle and trickling connections is at their router.

In the control the crowd is at another router, so that it takes as much of this machine.
"""

import argparse
import contextlib
import io
import statistics
import time
from collections import defaultdict
from collections.abc import Callable

from support.crowd import GRPC_OPENINGS, HTTP_OPENINGS, connect, crowd, usage
from support.front_end import FrontEnd, ask

REQUEST = ask("Hi", max_tokens=2)
TOO_LONG = b"POST /tokenize HTTP/1.1\r\nContent-Length: 33554433\r\n\r\n"


def milliseconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def measure(
    front_end: FrontEnd, crowded: FrontEnd, connections: int, figures: dict[str, list[float]]
) -> None:
    def be_refused() -> None:
        with connect(front_end.http, TOO_LONG) as connection:
            assert connection.recv(12) == b"HTTP/1.1 413"

    actions: dict[str, Callable[[], object]] = {
        "HTTP, ms": lambda: front_end.post("/v1/chat/completions", REQUEST),
        "gRPC, ms": lambda: front_end.rpc("ChatService/CreateChatCompletion", REQUEST),
        "413, ms": be_refused,
    }
    memory = usage(crowded.router, "VmRSS")
    with (
        crowd(crowded.http, HTTP_OPENINGS, connections),
        crowd(crowded.grpc, GRPC_OPENINGS, connections),
    ):
        times = defaultdict(list)
        # Long enough for the crowd to send several times.
        end = time.monotonic() + 3
        while time.monotonic() < end:
            for name, action in actions.items():
                times[name].append(milliseconds(action))
        for name, values in times.items():
            figures[f"{name}, median"].append(statistics.median(values))
            figures[f"{name}, 99th percentile"].append(statistics.quantiles(values, n=100)[-1])
        growth = usage(crowded.router, "VmRSS") - memory
        figures["the crowded router's growth, MiB"].append(growth / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--connections", type=int, default=1000, help="on each front end")
    parser.add_argument("--rounds", type=int, default=6)
    args = parser.parse_args()
    results: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for number in range(args.rounds):
        with (
            contextlib.redirect_stdout(io.StringIO()),
            FrontEnd() as front_end,
            FrontEnd(prefill=0, decode=0) as other,
        ):
            places = [("another router", other), ("this router", front_end)]
            for place, crowded in places[:: -1 if number % 2 else 1]:
                measure(front_end, crowded, args.connections, results[place])
    for place, figures in results.items():
        print(f"with {args.connections} connections on each front end of {place}")
        for name, values in figures.items():
            print(
                f"  {name}: {statistics.median(values):.1f} ({min(values):.1f}–{max(values):.1f})"
            )


if __name__ == "__main__":
    main()
