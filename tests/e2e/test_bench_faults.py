"""`tandem bench` with servers that fail or lack something, and with bad input."""

import json
import signal
import socket
import threading
from html.parser import HTMLParser

import pytest

from support.bench import SMALL, column, one_run, report
from support.process import TIMEOUT, only_error, run, wait_for
from support.scripted import Refusal, Scripted, answer, event, token


@pytest.fixture
def test_is_over():
    over = threading.Event()
    yield over
    over.set()


def test_each_failure_is_counted_by_its_cause_and_harms_no_other_request():
    def faulty(call):
        kind = call.index % 7
        if kind == 0:
            raise Refusal(429, "the queue is full")
        if kind == 1:
            yield "<html>a login page</html>"
            return
        yield token()
        if kind == 2:
            raise ConnectionError
        if kind == 3:
            yield event(error={"message": "a worker died"})
        if kind == 4:
            yield "data: {not json\n\n"
        if kind == 6:
            yield from answer(call)

    with Scripted(faulty) as server:
        flags = ("--requests", 14, "--concurrency", 4, "--ttft-target", 1e6)
        result = one_run("--url", server.url, *SMALL, *flags)
    failures = {each["cause"]: each for each in result["failures"]}
    assert {cause: each["requests"] for cause, each in failures.items()} == {
        "HTTP 429": 2,
        "bad reply": 4,
        "stream cut off": 4,
        "error in the stream": 2,
    }
    assert failures["HTTP 429"]["first_message"] == "the queue is full"
    assert failures["error in the stream"]["first_message"] == "a worker died"
    assert (result["completed"], result["total_output_tokens"]) == (2, 8)
    assert result["good_ratio"] == pytest.approx(1 / 7)
    assert len(server.load) == 14


def test_a_run_in_which_all_time_out_is_reported_and_fails(test_is_over):
    def stalls(call):
        yield token()
        test_is_over.wait(TIMEOUT)

    # The trial request must beat the timeout, so a slow machine gets a longer one.
    with Scripted(stalls, trials=lambda call: answer(call, usage=False)) as server:
        flags = ("--model", "m", "--requests", 2, "--concurrency", 2, "--json")
        for seconds in (1, 10, 100):
            result = run("bench", "--url", server.url, *flags, "--timeout", seconds)
            if "a trial request failed" not in result.stderr:
                break
    assert result.returncode == 1
    assert "no request completed" in result.stderr
    (only,) = json.loads(result.stdout)["runs"]
    assert (column(only, "cause"), only["ttft_ms"]) == (["timeout"] * 2, None)


def test_ctrl_c_reports_what_has_ended(start, test_is_over):
    def third_stalls(call):
        if call.index == 2:
            test_is_over.wait(TIMEOUT)
        return answer(call)

    with Scripted(third_stalls) as server:
        bench = start("bench", "--url", server.url, *SMALL, "--concurrency", "1,2", "--json")
        wait_for(lambda: len(server.load) == 3, "the third request")
        assert bench.stop(signal.SIGINT) == 0
    (only,) = json.loads(bench.stdout)["runs"]
    assert only["interrupted"]
    assert column(only, "state") == ["completed", "completed", "unfinished"]
    assert "0 of 100 ended, 0 failed, 0 open" in bench.stderr


def test_a_server_without_usage_or_ignore_eos_is_measured_with_notes():
    def strict(call):
        if "ignore_eos" in call.body:
            raise Refusal(400, "unknown field ignore_eos")
        return answer(call, usage=False)

    with Scripted(strict, trials=strict) as server:
        found = report("--url", server.url, *SMALL, "--requests", 3)
    (only,) = found["runs"]
    assert "refuses ignore_eos" in found["notes"][0]
    assert "3 of 3 answers came without usage" in only["notes"][0]
    assert (only["total_output_tokens"], only["cache_hit_ratio"]) == (12, None)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.texts.append(data)


def test_the_three_forms_agree_and_keep_a_servers_words_as_text(tmp_path):
    words = '<script src="x">&amp;'

    def refuses_one(call):
        if call.index == 0:
            raise Refusal(500, f"{words}\x1b[2J\nmore")
        return answer(call)

    files = ("--json-file", tmp_path / "r.json", "--html-file", tmp_path / "r.html")
    with Scripted(refuses_one, model=words) as server:
        load = (*SMALL, "--requests", 4, "--concurrency", "1,2")
        result = run("bench", "--url", f"{server.url}?key=hush", *load, *files)
    html, saved = (tmp_path / "r.html").read_text(), (tmp_path / "r.json").read_text()
    page = Page(html)
    assert words in page.texts and f"{words} [2J more" in page.texts
    assert "script" not in page.tags and not {"src", "href"} & page.attributes
    assert page.tags.count("svg") == 3 + 2 * 7
    assert "\x1b" not in result.stdout
    assert "hush" not in html + saved + result.stdout + result.stderr
    rows = [line.split()[3:] for line in result.stdout.splitlines() if "first token, ms" in line]
    for row, each in zip(rows, json.loads(saved)["runs"], strict=True):
        assert list(map(float, row)) == pytest.approx(
            list(each["ttft_ms"].values()), rel=0.01, abs=0.001
        )
        assert set(row) <= set(page.texts)


def test_a_server_that_cannot_serve_ends_it_at_once_and_leaves_no_file(tmp_path):
    def refuses(call):
        raise Refusal(404, "no model has that name")

    with Scripted(trials=refuses) as server:
        error = only_error(run("bench", "--url", server.url, "--json-file", tmp_path / "r.json"))
        assert error == "a trial request failed: HTTP 404: no model has that name"
        assert "give --devices" in only_error(
            run("bench", "--url", server.url, "--device-hour-price", 1)
        )
    assert not list(tmp_path.iterdir())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert "no connection" in only_error(run("bench", "--url", f"http://{address}"))
        assert "no router answers" in only_error(run("bench", "--server", address))


def test_bad_files_are_named_before_anything_is_sent(tmp_path):
    trace = tmp_path / "trace.jsonl"
    trace.write_text('{"timestamp":0,"input_length":9,"output_length":2,"hash_ids":[1]}\n')
    with Scripted() as server:
        for flags, words in [
            (("--html-file", tmp_path / "no/r.html"), "r.html: No such file"),
            (("--json-file", tmp_path), "Is a directory"),
            (("--replay", tmp_path / "none"), "cannot read"),
            (("--replay", trace, "--warmup", 1), "--warmup takes all 1 requests"),
        ]:
            assert words in only_error(run("bench", "--url", server.url, *flags))
    assert not server.calls
