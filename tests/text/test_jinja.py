"""Each part of the language, alone and in seeded mixtures, does what it does in jinja2."""

from random import Random

import pytest
from conversations import random_json
from jinja_reference import outcomes, render
from probe import ROOT, ROUNDS, RefusedError

VARIABLES = {
    "s": " Él dit:\t'a,b,,c'\r\n\n你好-x \x1c",
    "n": [3, -1, 2.5, 3],
    "d": {"b": 1, "items": [None], "A": "x"},
    "people": [{"name": "bo", "age": 7}, {"name": "Al", "age": 7}, {"name": "Cy"}],
}
MISSING = object()
SUBJECTS = [
    *VARIABLES.values(),
    MISSING,
    None,
    True,
    False,
    0,
    7,
    -3,
    2.0,
    0.0,
    "",
    "a",
    "12",
    "1.5",
]
SUBJECTS += [[], {}, ["b", "A", "a"]]
OPERATORS = [*"+-*/%~<>", "//", "**", "==", "!=", "<=", ">=", "in", "not in", "and", "or"]
SUFFIXES = (ROOT / "tests/text/suffixes.txt").read_text().splitlines()
STATEMENTS = [
    "{% set x = 1 %}{% for i in n %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}",
    "{% if n %}{% set x = 2 %}{% elif s %}b{% else %}c{% endif %}{{ x }}",
    "{% for k, v in d.items() if v != 1 %}{{ loop.index, loop.last, k, v }}{% endfor %}",
    "{% for i in n %}{{ loop.previtem }}<{{ loop.nextitem }}{{ loop.cycle('a', 'b') }}{% endfor %}",
    "{% for i in n %}{% for j in 'ab' %}{{ loop.revindex }}{% endfor %}{{ loop.last }}{% endfor %}",
    "{% for i in n %}{% continue %}{% else %}e{% endfor %}{% for i in [] %}{% else %}f{% endfor %}",
    "{% set a, (b, c) = 1, 'xy' %}{{ c, b, a }}",
    "{% set x | upper | trim %} a{{ 1 }} {% endset %}{{ x }}{% filter title %}a b{% endfilter %}",
    "{% macro f(a, b=a * 2) %}{{ a, b, y }}{% endmacro %}{% set y = 1 %}{{ f(1) + f(b=3, a=2) }}",
    "{% macro f(i) %}{{ i * f(i - 1) | int if i else 1 }}{% endmacro %}{{ f(20) }}",
    "{% macro f() %}{{ i }}{% endmacro %}{% for i in n %}[{{ f() }}]{% endfor %}",
    "{% set o = namespace(d, z=0) %}{% for i in n %}{% set o.z = o.z + i %}{% endfor %}{{ o.z }}",
    "{{ range(3) | list, range(9, 0, -4) | list, dict(a=1), dict([(1, 2)]), {'a': {'b': 1}} }}",
    r"""{{ 'a\n\x41\u00e9\101\\\'' "b" }}{{ 1_000, 1e3, 1.5E-7, n.0, [[5]].0.0, (), (1,) }}""",
    "{{ 1 + 2 * 3 ** 2, -2 ** 2, 2 ** 3 ** 2, 1 ~ 2 * 3, not 1 == 2, 1 < 2 < 2, -1 | abs }}",
    "{{ 1 if false else 2 if false else 3 }}{{ 4 if false }}{{ 'a' + 1 | string }}{{ -0.0, +1 }}",
    "{{ '<' | safe + '<&\"' }}{{ '<' ~ '<' | safe }}",
    "{{ s | e }}{{ '<&\"' | escape | e }}{{ '<' | safe | e + '>' }}{{ n | e }}",
    "{% if not s %}{{ s | unknown is unheard }}{% elif s %}a{% endif %}{{ s | unknown if not s }}",
    "{% for i in [] %}{{ i | wordwrap is escaped }}{% endfor %}b",
    "{{ '%s is %d%%' % ('a', 2) }}{{ '%s' | format(n) }}{{ '{} {x} {{}}'.format(1, x=2) }}",
    "{% raw %}{{ a }}{% if %}{% endraw %}{# {{ #}{{ '}}' }}{{ '%}' }}",
    "{{ strftime_now('%%Y') }}{{ strftime_now('%d %b %Y') | length }}",
]


def compare(probe, cases):
    """For each source and its variables, both give the same text, or both fail."""
    wrong, rendered = [], 0
    for source, variables in cases:
        given = {name: value for name, value in variables.items() if value is not MISSING}
        ours, theirs = outcomes(probe, source, given)
        rendered += theirs is not None
        if ours != theirs:
            wrong.append(f"{source!r} with {given}: {ours!r} instead of {theirs!r}")
    assert not wrong, "\n".join(wrong)
    assert rendered > 0


@pytest.mark.parametrize("source", STATEMENTS)
def test_statements(probe, source):
    assert probe.render(source, VARIABLES) == render(source, VARIABLES)


def test_filters_tests_and_methods_on_every_type(probe):
    compare(probe, ((f"{{{{ a{suffix} }}}}", {"a": a}) for suffix in SUFFIXES for a in SUBJECTS))


def test_operators_on_every_pair_of_types(probe):
    pairs = [{"a": a, "b": b} for a in SUBJECTS for b in SUBJECTS]
    compare(probe, ((f"{{{{ a {op} b }}}}", pair) for op in OPERATORS for pair in pairs))


def test_slices(probe):
    random = Random(9)
    bounds = ["", "", "none", "-99", "-3", "-1", "0", "1", "2", "99"]
    slices = (":".join(random.choices(bounds, k=3)) for _ in range(100 * ROUNDS))
    compare(probe, ((f"{{{{ s[{each}], n[{each}] }}}}", VARIABLES) for each in slices))


def test_values_print_as_in_python_and_json(probe):
    random = Random(10)
    source = "{{ x }} {{ x | tojson }} {{ x | tojson(true, indent=1, sort_keys=true) }}"
    for _ in range(300 * ROUNDS):
        variables = {"x": random_json(random)}
        assert probe.render(source, variables) == render(source, variables)


def test_white_space_around_tags(probe):
    random = Random(11)

    def gap():
        return "".join(
            random.choices([" ", "\t", "\n", "\r\n", "\xa0", "x"], k=random.randrange(4))
        )

    def tag(opener, inside, closer):
        before, after = random.choices(["", "", "-", "+"], [9, 9, 9, 2], k=2)
        return f"{gap()}{opener}{before} {inside} {after}{closer}{gap()}"

    def piece():
        first, last = random.choice([("if 1", "endif"), ("raw", "endraw")])
        inner = random.choice([tag("{{", "1", "}}"), tag("{#", "c", "#}"), ""])
        return tag("{%", first, "%}") + inner + tag("{%", last, "%}")

    compare(probe, ((piece() + piece(), {}) for _ in range(300 * ROUNDS)))


def test_a_damaged_template_renders_or_is_refused_with_its_line(probe):
    whole = "\n".join(STATEMENTS)
    random = Random(12)
    errors = []
    for _ in range(300 * ROUNDS):
        at, other = random.randrange(len(whole)), random.randrange(len(whole))
        patch = whole[other : other + random.randrange(6)]
        try:
            probe.render(whole[:at] + patch + whole[at + random.randrange(6) :], VARIABLES)
        except RefusedError as error:
            errors.append(str(error))
    assert errors and all(", line " in error for error in errors)
