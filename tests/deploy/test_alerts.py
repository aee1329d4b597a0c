"""Each alert fires for its fault, after its wait, and not for values just on the good side."""

import pytest
import yaml
from programs import CHART, DEPLOY, call, render

ALERTS = CHART / "monitoring/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
POOL = {"pool": "decode"}

# An alert's labels, the minute of its firing, and its series with their bad and their good values.
# A counter's value is its rise in a minute. A rate needs two samples, so it comes a minute later.
CASES = {
    "NoRouter": ({}, 2, {'up{instance="a"}': (0, 0), 'up{instance="b"}': (0, 1)}),
    "PoolEmpty": (POOL, 2, {'tandem_workers{pool="decode"}': (0, 1)}),
    "RequestsFailing": (
        {},
        6,
        {
            'tandem_requests_total{outcome="failed"}': (11, 9),
            'tandem_requests_total{outcome="completed"}': (989, 991),
        },
    ),
    "QueueFull": ({}, 11, {'tandem_requests_total{outcome="overloaded"}': (1, 0)}),
    "LatencyTargetsMissed": (
        {},
        16,
        {
            "tandem_good_requests_total{}": (89, 91),
            'tandem_requests_total{outcome="completed"}': (100, 100),
            'tandem_requests_total{outcome="cancelled"}': (50, 50),
        },
    ),
    "PoolTooSmall": (
        POOL,
        30,
        {
            'tandem_desired_workers{pool="decode",instance="a"}': (4, 3),
            'tandem_desired_workers{pool="decode",instance="b"}': (4, 3),
            'tandem_workers{pool="decode"}': (3, 3),
        },
    ),
    "DecodeOutOfKv": ({}, 16, {"tandem_request_preemptions_total{}": (1, 0)}),
    "RequestsMigrating": ({}, 16, {"tandem_request_migrations_total{}": (1, 0)}),
    "ExpertsUneven": (POOL, 30, {'tandem_expert_imbalance_ratio{pool="decode"}': (1.6, 1.4)}),
    "DiskCacheFailing": (
        {"instance": "a"},
        16,
        {'tandem_rank_disk_cache_errors_total{instance="a"}': (1, 0)},
    ),
    "LosingMoney": (
        {},
        361,
        {
            "tandem_revenue_dollars_total{}": (9, 11),
            'tandem_cost_dollars_total{pool="prefill"}': (4, 4),
            'tandem_cost_dollars_total{pool="decode"}': (6, 6),
        },
    ),
}


def inputs(series, release, bad, minutes):
    for name, values in series.items():
        job = "tandem-rank" if name.startswith("tandem_rank_") else "tandem-router"
        value = values[0 if bad else 1]
        yield {
            "series": name.replace("{", f'{{job="{job}",release="{release}",'),
            "values": f"0+{value}x{minutes}" if "_total{" in name else f"{value}+0x{minutes}",
        }


def firing(name, minute, *labels):
    """A check that exactly the alerts with these labels fire."""
    series = [
        ",".join(f'{key}="{value}"' for key, value in each.items()).join(["{", "}"])
        for each in labels
    ]
    return {
        "expr": f'sum without (alertname, alertstate, severity) (ALERTS{{alertname="Tandem{name}",'
        'alertstate="firing"})',
        "eval_time": f"{minute}m",
        "exp_samples": [{"labels": each, "value": 1} for each in series],
    }


def run_tests(folder, rules, tests):
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    suite = {"rule_files": ["rules.yaml"], "evaluation_interval": "1m", "tests": tests}
    (folder / "tests.yaml").write_text(yaml.safe_dump(suite))
    assert "SUCCESS" in call("promtool", "test", "rules", folder / "tests.yaml")


def test_promtool_takes_the_rules_and_composes_configuration():
    assert f"{len(CASES)} rules found" in call("promtool", "check", "rules", "--lint-fatal", ALERTS)
    assert {f"Tandem{name}" for name in CASES} == {*RULES}
    call("promtool", "check", "config", "--syntax-only", DEPLOY / "compose/prometheus.yaml")


@pytest.mark.parametrize("source", ["file", "chart"])
def test_alerts_fire_for_their_release_alone(source, tmp_path):
    if source == "file":
        rules = yaml.safe_load(ALERTS.read_text())
    else:
        rules = render(monitoring={"enabled": True})["PrometheusRule", "alerts"]["spec"]
    tests = []
    for name, (labels, minute, series) in CASES.items():
        for bad in (True, False):
            # The chart's rules must ignore another release, even a failing one.
            other = inputs(series, "other", bad=source == "chart", minutes=minute)
            alerts = [labels | {"release": "serving/llm"}] if bad else []
            tests.append(
                {
                    "interval": "1m",
                    "input_series": [*inputs(series, "serving/llm", bad, minute), *other],
                    "promql_expr_test": [firing(name, minute - 1), firing(name, minute, *alerts)],
                }
            )
    absent = {"job": "tandem-router"} | ({"release": "serving/llm"} if source == "chart" else {})
    tests.append({"interval": "1m", "promql_expr_test": [firing("NoRouter", 2, absent)]})
    run_tests(tmp_path, rules, tests)


def test_a_cost_without_prices_is_no_loss(tmp_path):
    _, minute, series = CASES["LosingMoney"]
    assert isinstance(series, dict)
    costs = {name: values for name, values in series.items() if "revenue" not in name}
    test = {
        "interval": "1m",
        "input_series": [*inputs(costs, "serving/llm", True, minute)],
        "promql_expr_test": [firing("LosingMoney", minute)],
    }
    run_tests(tmp_path, yaml.safe_load(ALERTS.read_text()), [test])
