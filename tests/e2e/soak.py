"""Makes faults during streams, with real processes in network namespaces. Needs root."""

import argparse
import contextlib
import io
import statistics

from support.soak import soak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--streams", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    # The processes' logs matter only after a failure.
    logs = io.StringIO()
    try:
        with contextlib.redirect_stdout(logs):
            # An empty variable gives tandem's default timeouts.
            report = soak(args.faults, args.streams, args.seed, {"TANDEM_TIMEOUTS": ""})
    except BaseException:
        print(logs.getvalue())
        raise
    print(f"{args.faults} faults, {report.streams} streams, {report.migrations:.0f} migrations")
    print("no stream failed or changed, and no page is in use")
    middle, longest = statistics.median(report.pauses), max(report.pauses)
    print(f"longest wait for a token after a kill: median {middle:.2f} s, maximum {longest:.2f} s")
    names = ["router", "prefill", "decode"]
    for name, sizes in zip(names, zip(*report.memory, strict=True), strict=True):
        quarters = [sizes[(len(sizes) - 1) * part // 4] for part in (1, 2, 3, 4)]
        print(f"{name}'s MB after each quarter: {', '.join(f'{size:.1f}' for size in quarters)}")


if __name__ == "__main__":
    main()
