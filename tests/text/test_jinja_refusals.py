"""What the template language lacks is refused by name, and what runs away is stopped."""

import re

import pytest
from jinja2 import TemplateError
from jinja_reference import render
from probe import RefusedError

LOOP = "{% for i in range(100000) %}"
END = "{% endfor %}"
STATE = "{% set ns = namespace(x='x', y=[1]) %}"


UNSUPPORTED = [
    ("{% include 'other' %}", "the tag include"),
    ("{% import 'other' as x %}", "the tag import"),
    ("{% with x = 1 %}{{ x }}{% endwith %}", "the tag with"),
    ("{{ dict(a=1, **{}) }}", "unpacking arguments"),
    ("{% call f() %}{% endcall %}", "the tag call"),
    ("{% for x in [] recursive %}{% endfor %}", "recursive loops"),
    ("{{ 'a' | wordwrap }}", "the filter wordwrap"),
    ("{{ ['a'] | map('urlize') | list }}", "the filter urlize"),
    ("{{ 'a' is escaped }}", "the test escaped"),
    ("{{ 'a'.zfill(3) }}", "the method zfill of a string"),
    ("{{ [].append(3) }}", "the method append of a list"),
    ("{{ lipsum() }}", "the function lipsum"),
    ("{{ '1' | int(base=2) }}", "the argument base"),
    ("{{ range(*[1]) }}", "unpacking arguments"),
    ("{{ '%5.2f' % 1 }}", "formats other than %s and %d"),
    ("{{ '{:>3}'.format(1) }}", "the format field {:>3}"),
    ("{{ range(3) }}", "printing a range"),
    ("{% set x = [1] | select %}{{ x | list }}{{ x | list }}", "reading a generator twice"),
]


@pytest.mark.parametrize(("source", "named"), UNSUPPORTED)
def test_what_is_unsupported_is_named_with_its_line(probe, source, named):
    with pytest.raises(RefusedError, match=r"line 2: .* not supported") as refusal:
        probe.render("first\n" + source, {})
    assert named in str(refusal.value)


def test_what_is_unsupported_fails_only_the_render_that_reaches_it(probe):
    for unsupported, named in UNSUPPORTED:
        source = "a{% for _ in items %}" + unsupported + "{% endfor %}b"
        assert probe.render(source, {"items": []}) == render(source, {"items": []})
        with pytest.raises(RefusedError, match=re.escape(named)):
            probe.render(source, {"items": [1]})


@pytest.mark.parametrize(("use", "named"), [("| from_json", "filter"), ("is json", "test")])
def test_an_unknown_name_within_a_condition_fails_only_when_it_is_reached(probe, use, named):
    source = "{% for x in items %}{% if x %}\n{{ x " + use + " }}{% endif %}.{% endfor %}"
    assert probe.render(source, {"items": [0]}) == render(source, {"items": [0]})
    with pytest.raises(RefusedError, match=f"line 2: the {named} .*json is not supported"):
        probe.render(source, {"items": [1]})
    unconditional = "{% for x in [] %}{{ x " + use + " }}{% endfor %}"
    with pytest.raises(TemplateError):
        render(unconditional, {})
    with pytest.raises(RefusedError, match=rf"\.jinja, line 1: the {named} .*json"):
        probe.render(unconditional, {})


RUNAWAYS = {
    "loops": (LOOP * 3 + END * 3, "too many steps"),
    "output": ("{% set x = 'x' * 1000 %}" + LOOP + "{{ x }}" + END, "longer than 64 MiB"),
    "doubled text": (STATE + LOOP + "{% set ns.x = ns.x + ns.x %}" + END, "longer than 64 MiB"),
    "doubled list": (STATE + LOOP + "{% set ns.y = ns.y + ns.y %}" + END, "more than 1048576"),
    "nested list": (STATE + LOOP + "{% set ns.y = [ns.y] %}" + END, "deeper than 128"),
    "shared tree": (
        STATE
        + "{% for i in range(99) %}{% set ns.y = [ns.y, ns.y] %}"
        + END
        + "{{ ns.y == ns.y }}",
        "too many steps",
    ),
    "repetition": ("{{ 'abcdefgh' * 10 ** 15 }}", "longer than 64 MiB"),
    "range": ("{{ range(10 ** 9) | length }}", "more than 100000"),
    "power": ("{{ 9 ** (9 ** 9) }}", "integer is too large"),
    "complex power": ("{{ (-3) ** 0.5 }}", "not a finite real number"),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deeper than 600"),
    "brackets": ("{{ " + "(" * 10_000 + " }}", "deeper than 200"),
    "blocks": ("{% if 1 %}" * 10_000, "deeper than 200"),
    "sum": ("{{ 1" + " + 1" * 10_000 + " }}", "deeper than 200"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_template_meets_a_limit_and_the_next_one_renders(probe, name):
    source, named = RUNAWAYS[name]
    with pytest.raises(RefusedError, match=named):
        probe.render(source, {})
    assert probe.render("{{ 'a' * 1000 }}", {}) == "a" * 1000


def test_variables_nested_too_deeply_are_refused(probe):
    nested: list = []
    for _ in range(200):
        nested = [nested]
    with pytest.raises(RefusedError, match="deeper than 128"):
        probe.render("{{ x | tojson }}", {"x": nested})


def test_a_message_is_never_read_as_a_template(probe):
    text = "{{ 1 + 1 }} {% break %} %s {}"
    assert probe.render("{{ '%s' % x }}|{{ '{}'.format(x) }}", {"x": text}) == f"{text}|{text}"
