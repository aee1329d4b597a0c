"""What the masks let through is valid, and what is valid gets through. No model takes part."""

import datetime
import enum
import itertools
import json
import os
import random
import re
import uuid
from contextlib import closing
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, HttpUrl

from support.masks import MaskProbe
from support.process import ROOT
from support.schemas import (
    FORMATS,
    PATTERNS,
    assert_valid,
    is_valid,
    random_number,
    random_schema,
    record,
)

# Multiplies the number of random cases, for a longer search than CI's.
ROUNDS = int(os.environ.get("GRAMMAR_TEST_ROUNDS", "1"))
STRING = {"type": "string"}
INTEGER = {"type": "integer"}


@pytest.fixture(scope="module")
def probe():
    with closing(MaskProbe(ROOT / "tests/data/tiny-v3")) as running:
        yield running


def assert_walks_valid(probe, schema, count=24):
    walks = probe.walks(schema, count)
    assert walks, schema
    for text in walks:
        assert_valid(schema, text)


def assert_agrees(probe, schema, values):
    """The masks accept just the valid ones of these, written tightly or as Python does."""
    texts = [
        json.dumps(value, separators=separators, ensure_ascii=False)
        for value in values
        for separators in ((",", ":"), (", ", ": "))
    ]
    assert probe.accepted(schema, texts) == [t for t in texts if is_valid(schema, json.loads(t))]


def test_walks_under_random_schemas_are_valid(probe):
    for seed in range(100 * ROUNDS):
        assert_walks_valid(probe, random_schema(seed), 16)


@pytest.mark.parametrize("name", FORMATS)
def test_walks_in_a_format_are_valid(probe, name):
    assert_walks_valid(probe, STRING | {"format": name}, 200)


def test_a_host_name_and_its_labels_have_a_longest_length(probe):
    labels = ["a" * 63, "a" * 64, "a" * 61 + "-b", "a" * 62 + "-b"]
    names = [*labels, *[f"db.{label}.org" for label in labels], "abcd." * 50 + "de"]
    names += ["abcd." * 50 + "info"]
    assert_agrees(probe, STRING | {"format": "hostname"}, names)
    # Free text ends one character early, so as not to end on a dot.
    names += ["abcd." * 50 + "org"]
    assert_agrees(probe, {"enum": names, "format": "hostname"}, names)
    assert_walks_valid(probe, STRING | {"format": "hostname", "maxLength": 100})


def test_everyday_texts_fit_their_formats(probe):
    examples = {
        "time": ["23:59:00Z", "08:30:15.250+05:30"],
        "date-time": ["2024-02-29T12:00:00Z"],
        "duration": ["P3D", "PT1H30M", "P1Y2M3DT4H", "P2W"],
        "email": ["first.last+tag@mail.example.org"],
        "hostname": ["db-1.example.org"],
        "ipv4": ["192.0.2.255"],
        "ipv6": ["::1", "2001:db8::8:800", "1:2:3:4:5:6:7:8"],
        "uri": ["https://example.org", "http://example.org:8080/a%20b?c=d#e"],
        "uuid": [str(uuid.UUID(int=3**80))],
    }
    for name, texts in examples.items():
        quoted = [json.dumps(text) for text in texts]
        assert probe.accepted(STRING | {"format": name}, quoted) == quoted
    days = itertools.product((0, 1900, 2000, 2023, 2024), range(14), (0, 1, 28, 29, 30, 31, 32))
    assert_agrees(probe, STRING | {"format": "date"}, [f"{y:04}-{m:02}-{d:02}" for y, m, d in days])


def test_numbers_at_and_near_their_bounds(probe):
    for seed in range(100 * ROUNDS):
        schema = random_number(random.Random(seed))
        steps = [0, 1, 2, 10] + ([0.0001, 0.25] if schema["type"] == "number" else [])
        centres = [0, *(bound for bound in schema.values() if not isinstance(bound, str))]
        near = [round(at + sign * step, 4) for at in centres for step in steps for sign in (1, -1)]
        values = [int(x) if x == int(x) or schema["type"] == "integer" else x for x in near]
        assert_agrees(probe, schema, values)
        assert_walks_valid(probe, schema)


def random_pattern(rng, depth=1):
    def atom():
        if depth > 0 and rng.random() < 0.3:
            return f"({random_pattern(rng, depth - 1)})"
        return rng.choice(["a", "b", '"', ".", "[ab]", "[^a]", r"\w", r"\W", r'[\d"-a]'])

    def branch():
        counts = ["", "", "", "*", "+", "?", "{2}", "{0,2}", "{2,}", "+?"]
        middle = "".join(atom() + rng.choice(counts) for _ in range(rng.randint(1, 3)))
        return rng.choice(["", "^"]) + middle + rng.choice(["", "$"])

    return "|".join(branch() for _ in range(rng.randint(1, 2)))


def test_patterns_match_as_pythons_do(probe):
    words = ["".join(each) for size in range(5) for each in itertools.product('ab"', repeat=size)]
    for seed in range(100 * ROUNDS):
        pattern = random_pattern(random.Random(seed)) + "|^bbbb$"
        expected = [json.dumps(word) for word in words if re.search(pattern, word)]
        schema = STRING | {"pattern": pattern}
        assert probe.accepted(schema, [json.dumps(word) for word in words]) == expected, pattern
    for pattern in PATTERNS:
        assert_walks_valid(probe, STRING | {"pattern": pattern}, 100)


@pytest.mark.parametrize(("minimum", "maximum"), [(0, 0), (2, 5), (0, 128), (140, 140), (1, 1000)])
def test_counts_of_characters_and_items(probe, minimum, maximum):
    sizes = {max(minimum - 1, 0), minimum, (minimum + maximum) // 2, maximum, maximum + 1}
    string = STRING | {"minLength": minimum, "maxLength": maximum}
    assert_agrees(probe, string, [letter * size for size in sizes for letter in "eé🙂"])
    assert_walks_valid(probe, string, 100)
    array = {"type": "array", "items": INTEGER, "minItems": minimum, "maxItems": maximum}
    assert_agrees(probe, array, [[7] * size for size in sizes | set(range(45))])


def test_each_subset_of_the_keys(probe):
    subsets = [keys for size in range(5) for keys in itertools.combinations("abcd", size)]
    for required in subsets:
        schema = record(**dict.fromkeys("abcd", INTEGER)) | {"required": required}
        assert_agrees(probe, schema, [dict.fromkeys(keys, 1) for keys in subsets])


def test_any_json_has_at_most_one_space_between_tokens(probe):
    good = ['{ "a": [ 1, -2.5e-3, "\\u00e9\\ud83d\\ude42\\/  " ], "b":{ } }', "[]", "null"]
    bad = ['{"a":  1}', '{\n"a":1}', " 1", "1 ", "[  ]", "[1,]", "01", '"\\ud83d"', '"\t"', "NaN"]
    assert probe.accepted({}, good + bad) == good
    assert_walks_valid(probe, {}, 200)


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        # Objects that differ only in properties that are named like annotations.
        (
            record(a=record(title=STRING), b=record(title=INTEGER)),
            [{"a": {"title": "x"}, "b": {"title": each}} for each in (1, "x")],
        ),
        ({"properties": {"a": INTEGER}, "required": ["b"]}, [{"a": 1}, {"a": 1, "b": []}]),
        ({"$ref": "#/$defs/a~1b%20", "maximum": 3, "$defs": {"a/b ": INTEGER}}, [3, 4, "x"]),
        ({"allOf": [INTEGER, {"minimum": 2}, {"multipleOf": 3}]}, [0, 2, 3, 4.5]),
        (INTEGER | {"anyOf": [{"maximum": -5}, {"minimum": 5}]}, [-5, 0, 5, 5.5]),
        ({"enum": [1, 20, "a", "bb"], "minimum": 2, "pattern": "b"}, [1, 20, "a", "bb"]),
        ({"oneOf": [STRING, {"enum": [1, 2]}, {"const": 3}]}, ["a", 2, 3, 4]),
        ({"properties": {"a": False, "b": {"$ref": "#"}}}, [{"a": 1}, {"b": {"b": {}}}]),
        ({"patternProperties": {"^x": INTEGER}}, [{"x1": 1, "x": 2}, {"x": "1"}, {}]),
        ({"propertyNames": {"enum": ["k"]}, "minProperties": 1}, [{"k": 1}, {"j": 1}, {}]),
        (
            {"$schema": "http://json-schema.org/draft-07/schema#"}
            | {"items": [INTEGER, STRING], "additionalItems": False},
            [[], [1], [1, "a"], ["a"], [1, "a", 1]],
        ),
        (INTEGER | {"format": "int32", "x-note": {"not": 1}, "uniqueItems": False}, [1, "a"]),
    ],
)
def test_keywords_hold_in_combination(probe, schema, values):
    assert_agrees(probe, schema, values)
    assert_walks_valid(probe, schema)


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    colour: Colour = Colour.RED


class Owner(BaseModel):
    id: uuid.UUID
    name: str = Field(min_length=1, max_length=50)
    born: datetime.date
    seen: datetime.datetime | None
    walk: datetime.timedelta
    site: HttpUrl
    share: float = Field(gt=0, lt=1)
    place: tuple[float, float]
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = Field(max_length=2)
    scores: dict[str, int]
    friend: "Owner | None" = None


def test_pydantic_reads_what_its_schema_allows(probe):
    walks = probe.walks(Owner.model_json_schema(), 64)
    assert len(walks) > 10
    for text in walks:
        Owner.model_validate_json(text)


def chain(length: int) -> dict[str, Any]:
    links: dict[str, Any] = {f"d{i}": {"$ref": f"#/$defs/d{i + 1}"} for i in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": links | {f"d{length}": INTEGER}}


def nested(depth: int) -> dict[str, Any]:
    return {"items": nested(depth - 1)} if depth else INTEGER


REFUSALS: list[tuple[Any, str]] = [
    (record(a={"items": {"uniqueItems": True}}), "schema.properties.a.items.uniqueItems cannot"),
    *(
        ({"anyOf": [{keyword: STRING}]}, f"schema.anyOf[0].{keyword} cannot be enforced")
        for keyword in (
            *("not", "if", "contains", "dependencies", "dependentRequired", "dependentSchemas"),
            *("unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"),
        )
    ),
    ({"oneOf": [INTEGER, {"type": "number"}]}, "schema.oneOf cannot be enforced"),
    ({"oneOf": [{"const": 1}, {"const": 1.0}]}, "branches 0 and 1"),
    (STRING | {"format": "regex"}, 'schema.format is "regex", which cannot be enforced'),
    (STRING | {"pattern": "^(?!a)"}, "schema.pattern has a lookahead"),
    (STRING | {"pattern": r"(a)\1"}, r"schema.pattern has \1"),
    (STRING | {"pattern": r"\p{L}"}, r"schema.pattern has \p"),
    (STRING | {"pattern": "(a"}, "schema.pattern has a ( with no )"),
    (STRING | {"pattern": "[z-a]"}, "schema.pattern has a range"),
    ({"type": "number", "multipleOf": 0.01}, "schema.multipleOf must be a whole number"),
    ({"type": "object", "minProperties": 2}, "schema.minProperties cannot"),
    (record(a=INTEGER) | {"patternProperties": {"a": STRING}}, "schema.patternProperties cannot"),
    (record(a=INTEGER) | {"propertyNames": {"maxLength": 0}}, "schema.propertyNames cannot"),
    ({"properties": {"a": {}, "b": {}}, "maxProperties": 1}, "schema.maxProperties cannot"),
    ({"enum": [[1]], "minItems": 2}, "schema.enum cannot"),
    ({"$ref": "other.json"}, "schema.$ref must be"),
    ({"$ref": "#/$defs/a"}, "which the schema lacks"),
    ({"anyOf": [{"$ref": "#"}, INTEGER]}, "refers to itself"),
    ({"items": {"$id": "item"}}, "schema.items.$id"),
    ({"type": "text"}, "schema.type must be"),
    ({"properties": {"a": "string"}}, "schema.properties.a must be a schema"),
    (INTEGER | {"minimum": "1"}, "schema.minimum must be a number"),
    (INTEGER | {"minimum": 1.2, "maximum": 1.8}, "schema allows no value"),
    (record(again={"$ref": "#"}), "schema allows no value"),
    # Limits.
    (nested(64), "nested more than 64 levels"),
    (chain(40) | {"$ref": "#/$defs/d20", "allOf": [{"$ref": "#/$defs/d0"}]}, "levels deep in $ref"),
    (chain(33), "more than 32 levels"),
    ({"enum": list(range(50_000))}, "schema is too large"),
    ({"enum": [f"{i:040}" for i in range(4000)]}, "schema is too complex"),
    ({"properties": {f"p{i}": INTEGER for i in range(2000)}}, "schema is too complex"),
    ({"allOf": [{"anyOf": [{"minimum": 1}, {"maximum": 9}]}] * 25}, "schema is too complex"),
    ({"anyOf": [record(a=STRING)] * 400}, "schema is too complex"),
    (STRING | {"minLength": 2**31 - 1}, "schema is too complex"),
    (record(to=STRING | {"format": "email", "maxLength": 254}), "to.maxLength is too large"),
    (STRING | {"pattern": "a.{40}$"}, "schema.pattern takes too many states"),
    (STRING | {"pattern": "((a{999}){999}){999}"}, "schema.pattern takes too many states"),
    (STRING | {"pattern": "(" * 40 + ")" * 40}, "more than 32 groups"),
]


@pytest.mark.parametrize(("schema", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_what_cannot_be_enforced_is_refused_by_name(probe, schema, words):
    assert words in probe.ask(schema).get("error", "")


def test_schemas_just_within_the_limits_work(probe):
    for schema in (nested(62), chain(31), {"items": INTEGER, "maxItems": 2**31 - 2}):
        assert_walks_valid(probe, schema)
    for schema in (
        {"enum": [f"{i:012}" for i in range(5000)]},
        record(**{f"p{i}": INTEGER for i in range(2500)}),
        {"properties": {f"p{i}": INTEGER for i in range(600)}},
        {"anyOf": [record(a=STRING, b={"const": i}) for i in range(250)]},
        STRING | {"minLength": 300},
    ):
        assert probe.accepted(schema, ["1"]) == []


def keyword_soup(rng, depth=3):
    """Keywords thrown together with no regard for sense."""

    def part():
        return keyword_soup(rng, depth - 1) if depth and rng.random() < 0.85 else rng.random() < 0.7

    def some(*values):
        return rng.sample(values, rng.randint(1, 2))

    values: Any = (None, True, 0, 1, 1.0, 2.5, "", "a", "ab", [], [1], {}, {"a": 1})
    makers = {
        "type": lambda: some("null", "integer", "number", "string", "array", "object", "object"),
        "enum": lambda: some(*values) + some(*values),
        "const": lambda: rng.choice(values),
        "$ref": lambda: rng.choice(["#", "#/$defs/x"]),
        "pattern": lambda: rng.choice(["^a", "^b*$", "^.?$"]),
        "multipleOf": lambda: rng.choice([1, 2, 3]),
        "uniqueItems": lambda: rng.random() < 0.7,
        "required": lambda: some("a", "b", ""),
        "properties": lambda: {name: part() for name in some("a", "b", "")},
        "patternProperties": lambda: {rng.choice(["^a", "^.$"]): part()},
    }
    for name in ("allOf", "anyOf", "oneOf", "prefixItems"):
        makers[name] = lambda: [part() for _ in range(rng.randint(1, 3))]
    for name in ("items", "additionalItems", "additionalProperties", "propertyNames"):
        makers[name] = part
    for name in ("imum", "Length", "Items", "Properties"):
        makers[f"min{name}"] = makers[f"max{name}"] = lambda: rng.randint(0, 2)
    return {name: makers[name]() for name in rng.sample(list(makers), rng.randint(1, 4))}


def test_any_mix_of_keywords_is_enforced_or_refused(probe):
    enforced = 0
    for seed in range(600 * ROUNDS):
        rng = random.Random(seed)
        schema = keyword_soup(rng) | {"$defs": {"x": keyword_soup(rng, 1)}}
        walks = probe.ask(schema, walks=8).get("walks", [])
        enforced += bool(walks)
        for walk in filter(None, walks):
            assert_valid(schema, bytes(walk).decode())
    assert enforced > 200 * ROUNDS


def test_a_one_of_between_objects_is_enforced_or_refused(probe):
    def branch(rng):
        keys = rng.sample("abc", rng.randint(0, 2))
        named = {key: rng.choice([INTEGER, STRING, {"const": 1}]) for key in rng.sample("abc", 2)}
        return rng.choice([{}, {"type": "object"}, {"type": ["object", "null"]}]) | rng.choice(
            [{"required": keys}, {"required": keys, "properties": named}, {"properties": named}]
        )

    enforced = 0
    for seed in range(300 * ROUNDS):
        rng = random.Random(seed)
        schema = branch(rng) | {"oneOf": [branch(rng) for _ in range(rng.randint(2, 3))]}
        walks = probe.ask(schema, walks=8).get("walks", [])
        enforced += bool(walks)
        for walk in filter(None, walks):
            assert_valid(schema, bytes(walk).decode())
    assert enforced > 15 * ROUNDS
