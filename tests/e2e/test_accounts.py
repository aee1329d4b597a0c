"""Tokens, money and goodput, as the metrics and `tandem status` give them."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from support.answers import ONE_THREAD, Call, ask, ask_at_once, listed, metric, random_request
from support.bench import SMALL, one_run
from support.cluster import FREE_PORTS, Cluster
from support.front_end import TINY_V3
from support.process import Process, run, wait_for

# A token costs $0.001, $0.1 and $1.
PRICES = ("--price-input-hit", 1e3, "--price-input-miss", 1e5, "--price-output", 1e6)
DOLLAR_A_SECOND = ("--device-hour-price", 3600)


def hours_from_now(begin, end):
    now = datetime.now(UTC)
    return "-".join(f"{now + timedelta(hours=hours):%H:%M}" for hours in (begin, end))


@pytest.mark.parametrize(("window", "factor"), [((-1, 1), 0.25), ((1, -1), 1)])
def test_revenue_is_the_usage_at_its_prices(start_cluster, window, factor):
    flags = [*PRICES, "--off-peak", hours_from_now(*window), "--off-peak-discount", 0.75]
    cluster = start_cluster(TINY_V3, router_flags=flags, env={"TZ": "CST-8"})
    answers = [ask(cluster.http, random_request(0, 200, 10)) for _ in range(2)]
    assert [answer.cached for answer in answers] == [0, 192]
    dollars = 192 * 0.001 + 208 * 0.1 + 20 * 1
    assert metric(cluster.http, "revenue_dollars_total") == pytest.approx(dollars * factor)


@pytest.fixture
def two_routers():
    """A cluster whose workers have also joined a second router, and both HTTP addresses."""
    with ExitStack() as stack:
        other = stack.enter_context(Process("router", "--model", TINY_V3, *FREE_PORTS))
        cluster = stack.enter_context(Cluster(TINY_V3, prefill=0, decode=0))
        front_ends = (cluster.http, other.ready["http"])

        def add(pool):
            routers = f"{cluster.join},{other.ready['join']}"
            worker = cluster.add_worker(pool, "--router", routers, *ONE_THREAD, *DOLLAR_A_SECOND)
            wait_for(lambda: f"{worker.ready['id']} joined" in other.stderr, "the second router")
            return worker

        yield cluster, front_ends, add


def total(front_ends, name, **labels):
    return sum(metric(front_end, name, **labels) for front_end in front_ends)


def test_token_counters_equal_the_clients_usage_across_migrations_and_routers(two_routers):
    cluster, front_ends, add = two_routers
    for pool in ("prefill", "prefill", "decode", "decode"):
        add(pool)
    calls: list[Call] = []

    def migrations_after_a_kill():
        calls.extend(Call(front_ends[i % 2], random_request(i % 3, 150, 600)) for i in range(6))
        for call in calls[-6:]:
            call.read_to(1)
        alive = [worker for worker in cluster.decode if worker.running]
        busy = max(alive, key=lambda worker: listed(cluster, worker)["requests"])
        busy.kill()
        wait_for(lambda: not listed(cluster, busy), "the router to notice")
        add("decode")
        return total(front_ends, "request_migrations_total")

    # If this test was held up until the answers were complete, it tries again.
    wait_for(migrations_after_a_kill, "a kill that comes in time")
    calls += [Call(front_ends[i % 2], random_request(i)) for i in range(20)]
    answers = [call.finish() for call in calls]
    usages = [(each.usage or {}) | {"cached": each.cached} for each in answers]
    several = [random_request(i, 130, 3) | {"n": 4} for i in range(12)]
    several += [random_request(0, 9) | {"max_tokens": 0, "echo": True}]
    with ThreadPoolExecutor(4) as clients:
        for reply in clients.map(lambda body: cluster.post("/v1/completions", body), several):
            cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
            usages.append(reply["usage"] | {"cached": cached})

    assert total(front_ends, "request_migrations_total") > 0
    names = {
        "prompt_tokens": "prompt",
        "cached": "cached_prompt",
        "completion_tokens": "generation",
    }
    counted = {key: total(front_ends, f"{name}_tokens_total") for key, name in names.items()}
    assert counted == {key: sum(usage[key] for usage in usages) for key in names}
    assert counted["cached"] > 0


def test_two_routers_together_count_an_idle_workers_time_once(two_routers):
    _, front_ends, add = two_routers
    before_start = time.monotonic()
    worker = add("decode")
    ready = time.monotonic()
    wait_for(lambda: all(metric(each, "cost_dollars_total") > 1 for each in front_ends), "a dollar")
    stopping = time.monotonic()
    assert worker.stop() == 0
    life = time.monotonic() - before_start
    wait_for(
        lambda: total(front_ends, "cost_dollars_total") >= stopping - ready, "the last heartbeat"
    )
    assert total(front_ends, "cost_dollars_total", pool="decode") <= life
    assert total(front_ends, "cost_dollars_total", pool="prefill") == 0


@pytest.mark.parametrize(
    ("ttft", "tpot", "good"), [(1e6, 1e6, 2), (1e6, 0.001, 1), (0.001, 1e6, 0)]
)
def test_goodput_takes_both_targets(start_cluster, ttft, tpot, good):
    cluster = start_cluster(TINY_V3, router_flags=["--ttft-target", ttft, "--tpot-target", tpot])
    ask_at_once(cluster.http, [random_request(0, 9, 1), random_request(0, 9, 20)])
    assert metric(cluster.http, "good_requests_total") == good


def test_without_prices_nothing_shows_revenue_or_a_margin(start_cluster):
    cluster = start_cluster(TINY_V3, worker_flags=DOLLAR_A_SECOND)
    ask(cluster.http, random_request(0, 100, 20))
    wait_for(lambda: metric(cluster.http, "cost_dollars_total"), "a cost")
    server = ("--server", cluster.grpc)
    for text in (
        cluster.get("/metrics"),
        cluster.get("/status"),
        run("status", "--json", *server).stdout,
    ):
        assert "cost_dollars" in text and "revenue" not in text and "margin" not in text
    assert run("status", *server).stdout.endswith("revenue unknown (no --price-* flag)\n")

    load = (*server, *SMALL, "--requests", 1, *DOLLAR_A_SECOND)
    measured = one_run(*load)
    assert measured["cost_dollars"] > 0
    assert (measured["revenue_dollars"], measured["cost_profit_margin_ratio"]) == (None, None)
    table = run("bench", *load).stdout
    assert "for 1 device" in table and "revenue" not in table and "margin" not in table


def assert_one_device_is_paid_for(http, before_start):
    """At a dollar a second, one device cannot have cost more than the time that has passed."""
    ready = time.monotonic() - before_start
    # Two prices for the device would by then have run well ahead of the clock.
    wait_for(lambda: metric(http, "cost_dollars_total") > ready + 0.5, "the cost to grow")
    assert metric(http, "cost_dollars_total") <= time.monotonic() - before_start
    assert metric(http, "device_seconds_total") <= time.monotonic() - before_start
    assert all(metric(http, "cost_dollars_total", pool=pool) for pool in ("prefill", "decode"))


def test_separate_workers_on_one_machine_book_its_price_once(start_cluster):
    before_start = time.monotonic()
    cluster = start_cluster(TINY_V3, decode=2, worker_flags=[*ONE_THREAD, *DOLLAR_A_SECOND])
    assert_one_device_is_paid_for(cluster.http, before_start)
    assert json.loads(cluster.get("/status"))["devices"] == 1


def test_up_counts_its_units_steps_and_books_one_price(start):
    before_start = time.monotonic()
    flags = ["--prefill-ranks", 2, "--decode-ranks", 3, "--mtp", 0, "--chunk-tokens", 64]
    up = start("up", "--model", TINY_V3, *FREE_PORTS, *flags, *DOLLAR_A_SECOND)
    http = up.ready["http"]
    ask(http, random_request(0, 200, 11))
    for pool, steps, tokens in [("prefill", 4, 200), ("decode", 10, 10)]:

        def read(name, pool=pool, **labels):
            return metric(http, name, pool=pool, **labels)

        def counted(tokens=tokens):
            return read("step_tokens_total") >= tokens

        wait_for(counted, "a heartbeat")
        assert (read("step_tokens_total"), read("batch_size_sum")) == (tokens, steps)
        assert read("batch_size_count") == read("batch_size_bucket", le="1") == steps
        exposed = read("exposed_communication_seconds_total")
        assert 0 < exposed < read("busy_device_seconds_total") < read("device_seconds_total")
    waited = metric(http, "queue_time_seconds_sum")
    assert 0 < waited < metric(http, "time_to_first_token_seconds_sum")
    assert_one_device_is_paid_for(http, before_start)


def test_status_shows_throughput_cost_and_margin(start_cluster):
    cluster = start_cluster(TINY_V3, router_flags=PRICES, worker_flags=DOLLAR_A_SECOND)
    wait_for(
        lambda: all(
            pool["cost_dollars_per_hour"] for pool in json.loads(cluster.get("/status"))["pools"]
        ),
        "both pools' cost within the status's window",
    )
    ask(cluster.http, random_request(0, 100, 20))
    status = json.loads(run("status", "--json", "--server", cluster.grpc).stdout)
    seconds = status["window_seconds"]
    prefill, decode = status["pools"]
    assert prefill["tokens_per_second"] * seconds == pytest.approx(100)
    assert decode["tokens_per_second"] * seconds == pytest.approx(20)
    assert status["revenue_dollars_per_hour"] * seconds / 3600 == pytest.approx(30)
    costs = [pool["cost_dollars_per_hour"] * seconds / 3600 for pool in (prefill, decode)]
    assert decode["cost_dollars_per_million_tokens"] == pytest.approx(costs[1] / 20 * 1e6)
    assert status["cost_profit_margin_ratio"] == pytest.approx(30 / sum(costs) - 1)

    *_, heading, _, row, money = run("status", "--server", cluster.grpc).stdout.splitlines()
    assert heading.split()[-4:] == ["TOKENS/S", "$/HOUR", "$/M", "TOKENS"]
    assert row.split()[:3] == ["decode", "1", "1"]
    assert all(float(cell) > 0 for cell in row.split()[-3:])
    assert money.endswith("%")
