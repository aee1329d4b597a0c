"""Makes faults during streams, with real processes in network namespaces. Needs root."""

import argparse
import contextlib
import io
import statistics
import sys

from support.soak import Report, draw_faults, soak


def print_report(report: Report) -> None:
    print(f"{report.faults.total()} faults during {report.streams} streams")
    print("no stream failed or changed, and no page was left in use")
    print(f"stopping routers refused {report.refused} new requests")
    print(
        f"one router saw {report.migrations:.0f} migrations, {report.preemptions:.0f} preemptions"
    )
    print("longest wait for a token, in seconds:")
    for kind, pauses in sorted(report.pauses.items()):
        middle, longest = statistics.median(pauses), max(pauses)
        print(f"  {kind}, {len(pauses)} times: median {middle:.2f}, maximum {longest:.2f}")
    names = ["router", "prefill", "decode"]
    for name, sizes in zip(names, zip(*report.memory, strict=True), strict=True):
        quarters = [sizes[(len(sizes) - 1) * part // 4] for part in (1, 2, 3, 4)]
        print(f"{name}'s MB after each quarter: {', '.join(f'{size:.1f}' for size in quarters)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    kinds = draw_faults(args.faults, args.seed)
    # The processes' logs matter only after a failure.
    logs = io.StringIO()
    try:
        with contextlib.redirect_stdout(logs):
            # An empty variable gives tandem's default timeouts.
            defaults = {"TANDEM_TIMEOUTS": ""}
            report = soak(kinds, args.seed, defaults, lambda line: print(line, file=sys.stderr))
    except BaseException:
        print(logs.getvalue())
        raise
    print_report(report)


if __name__ == "__main__":
    main()
