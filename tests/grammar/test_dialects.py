"""Schemas as OpenAPI, Gemini, pydantic, zod and early drafts write them.

Each is judged by the `jsonschema` package under a standard schema of the same meaning.
"""

import itertools
import json
import random
from contextlib import closing
from typing import Annotated, Any, Literal

import pytest
from pydantic import UUID1, UUID5, AfterValidator, BaseModel, Field, TypeAdapter

from support.masks import MaskProbe
from support.process import ROOT
from support.schemas import assert_valid, is_valid, random_schema, record

STRING = {"type": "string"}
INTEGER = {"type": "integer"}
NULLABLE = {"nullable": True}
SCALARS = [None, True, -1, 0, 1, 2, 5, 101, 256, 2.5, "", "a", "b", "abc", "101"]
LISTS = [[], [None], [1], [1, 2], [1, 2, 3]]
OBJECTS = [{}, {"a": None}, {"a": 1}, {"a": "a"}]


@pytest.fixture(scope="module")
def probe():
    with closing(MaskProbe(ROOT / "tests/data/tiny-v3")) as running:
        yield running


def assert_means(probe, schema, standard, values):
    texts = [json.dumps(value) for value in values]
    valid = [text for text in texts if is_valid(standard, json.loads(text))]
    assert valid
    assert probe.accepted(schema, texts) == valid
    for text in probe.walks(schema, 16):
        assert_valid(standard, text)


def or_null(schema):
    return {"anyOf": [schema, {"type": "null"}]}


DEFINED = {"$defs": {"n": INTEGER, "maybe": INTEGER | NULLABLE}}


@pytest.mark.parametrize("keyword", ["nullable", "x-nullable"])
@pytest.mark.parametrize(
    "schema",
    [
        STRING | {"minLength": 1},
        {"type": ["integer", "null"]},
        STRING | {"enum": ["a"]},
        {"const": 1},
        {"$ref": "#/$defs/n"},
        {"allOf": [{"$ref": "#/$defs/n"}]},
        INTEGER | {"anyOf": [{"minimum": 5}, {"maximum": 0}]},
        {"oneOf": [STRING, INTEGER]},
        record(a=INTEGER),
        {"type": "array", "items": INTEGER},
    ],
)
def test_nullable_allows_null_and_nothing_else(probe, schema, keyword):
    values = SCALARS + LISTS + OBJECTS
    nullable = schema | {keyword: True}
    assert_means(probe, nullable | DEFINED, or_null(schema) | DEFINED, values)
    assert_means(probe, schema | {keyword: False} | DEFINED, schema | DEFINED, values)
    members = [{"k": value} for value in values]
    assert_means(probe, record(k=nullable) | DEFINED, record(k=or_null(schema)) | DEFINED, members)


def with_nullables(schema, rng):
    """The schema with `nullable` on some of its properties, and its standard equivalent."""
    ours, standard = dict(schema), dict(schema)
    if "properties" in schema:
        pairs = {name: with_nullables(each, rng) for name, each in schema["properties"].items()}
        ours["properties"] = {name: pair[0] for name, pair in pairs.items()}
        standard["properties"] = {name: pair[1] for name, pair in pairs.items()}
    if "$defs" in schema or rng.random() < 0.4:
        return ours, standard
    return ours | NULLABLE, or_null(standard)


def test_nullable_in_random_schemas_means_any_of_null(probe):
    for seed in range(15):
        ours, standard = with_nullables(random_schema(seed), random.Random(seed))
        # A seeded walk depends only on the masks.
        assert probe.walks(ours, 8) == probe.walks(standard, 8)


@pytest.mark.parametrize(
    ("schema", "standard"),
    [
        # OpenAPI.
        ({"$ref": "#/$defs/maybe"} | DEFINED, or_null(INTEGER)),
        ({"$ref": "#/$defs/maybe"} | INTEGER | DEFINED, INTEGER),
        ({"oneOf": [STRING | NULLABLE, INTEGER]}, {"type": ["string", "integer", "null"]}),
        ({"oneOf": [STRING | NULLABLE, INTEGER | NULLABLE]}, {"type": ["string", "integer"]}),
        (
            INTEGER | {"minimum": 0, "exclusiveMinimum": True},
            INTEGER | {"exclusiveMinimum": 0},
        ),
        (INTEGER | {"maximum": 5, "exclusiveMaximum": False}, INTEGER | {"maximum": 5}),
        (INTEGER | {"format": "uint8", "minimum": 1}, INTEGER | {"minimum": 1, "maximum": 255}),
        (STRING | {"format": "harbour", "pattern": "^a$"}, {"const": "a"}),
        (STRING | {"format": "harbour"}, STRING),
        # Gemini.
        ({"type": "STRING", "format": "enum", "enum": ["a"]} | NULLABLE, {"enum": ["a", None]}),
        ({"type": "INTEGER", "format": "enum", "enum": ["101"]}, {"const": 101}),
        (
            {"type": "ARRAY", "items": {"type": "INTEGER"}, "minItems": "1", "max_items": 2},
            {"type": "array", "items": INTEGER, "minItems": 1, "maxItems": 2},
        ),
        (
            {"any_of": [STRING | {"max_length": 1, "min_length": None}, {"type": "NULL"}]},
            or_null(STRING | {"maxLength": 1}),
        ),
        (record(a={"ref": "#/defs/n"}) | {"defs": {"n": INTEGER}}, record(a=INTEGER)),
        # zod.
        ({"anyOf": [{"not": {}}, STRING]}, STRING),
        # Draft 3.
        ({"type": "object", "properties": {"a": INTEGER | {"required": True}}}, record(a=INTEGER)),
        (INTEGER | {"divisibleBy": 2}, INTEGER | {"multipleOf": 2}),
    ],
)
def test_a_dialect_means_what_its_authors_mean(probe, schema, standard):
    assert_means(probe, schema, standard, SCALARS + LISTS + OBJECTS)


def test_many_nullable_references_share_their_rules(probe):
    large = record(**{f"p{i}": INTEGER for i in range(100)})
    uses = {f"u{i}": {"$ref": "#/$defs/large"} | NULLABLE for i in range(100)}
    text = json.dumps(dict.fromkeys(uses))
    assert probe.accepted(record(**uses) | {"$defs": {"large": large}}, [text]) == [text]


def test_properties_may_be_named_like_a_dialects_keywords(probe):
    names = ["nullable", "ref", "any_of", "ge", "required", "propertyOrdering", "defs"]
    schema = record(**dict.fromkeys(names, INTEGER)) | {"required": names[:1]}
    values = [None, {}, dict.fromkeys(names, 1), dict.fromkeys(names)]
    assert_means(probe, schema | NULLABLE, or_null(schema), values)


def test_the_widest_integers_stay_in_their_formats(probe):
    for name, low, high in (("int32", -(2**31), 2**31 - 1), ("int64", -(2**63), 2**63 - 1)):
        bounded = INTEGER | {"minimum": low, "maximum": high}
        assert_means(probe, INTEGER | {"format": name}, bounded, [low - 1, low, high, high + 1])


@pytest.mark.parametrize("name", ["uint16", "int32", "int64"])
@pytest.mark.parametrize("multiple", [9, 1000])
def test_an_integers_format_goes_with_a_multiple(probe, name, multiple):
    schema = INTEGER | {"multipleOf": multiple, "minimum": 0}
    assert_means(probe, schema | {"format": name}, schema, [-9000, 0, 999, 1000, 63_000])


def test_property_ordering_sets_the_order(probe):
    schema = record(a=INTEGER, b=INTEGER, c=INTEGER) | {"propertyOrdering": ["c", "x", "a"]}
    texts = [json.dumps(dict.fromkeys(keys, 1)) for keys in itertools.permutations("abc")]
    assert probe.accepted(schema, texts) == ['{"c": 1, "a": 1, "b": 1}']


@pytest.mark.parametrize("keyword", ["oneOf", "anyOf"])
@pytest.mark.parametrize("tag", [STRING, {"enum": ["cat", "kitten", "Dog"]}])
def test_a_discriminator_is_written_and_names_its_branch(probe, keyword, tag):
    pets = {
        "Cat": {"type": "object", "properties": {"kind": tag, "age": INTEGER}},
        "Dog": {"type": "object", "properties": {"kind": tag, "age": STRING}},
    }
    schema = {
        keyword: [{"$ref": f"#/components/schemas/{name}"} for name in pets],
        "discriminator": {
            "propertyName": "kind",
            "mapping": {"cat": "#/components/schemas/Cat", "kitten": "Cat"},
        },
        "components": {"schemas": pets},
    }
    cat = record(kind={"enum": ["cat", "kitten"]}, age=INTEGER) | {"required": ["kind"]}
    dog = record(kind={"const": "Dog"}, age=STRING) | {"required": ["kind"]}
    values = [{"kind": k, "age": age} for k in ("cat", "kitten", "Dog", "Cat") for age in (1, "a")]
    assert_means(probe, schema, {"anyOf": [cat, dog]}, [*values, {"age": 1}])


class Circle(BaseModel):
    kind: Literal["circle"] = "circle"
    radius: Annotated[int, AfterValidator(abs), Field(ge=1, lt=10)]


class Square(BaseModel):
    kind: Literal[4] = 4
    corners: set[Literal["north", "south"]]


@pytest.mark.parametrize(
    "annotation",
    [Annotated[Circle | Square, Field(discriminator="kind")], tuple[UUID1, UUID5]],
)
def test_pydantic_reads_what_its_own_habits_allow(probe, annotation):
    adapter: Any = TypeAdapter(annotation)
    walks = probe.walks(adapter.json_schema(), 32)
    assert walks
    for text in walks:
        adapter.validate_json(text)


@pytest.mark.parametrize("schema", [{"format": "byte"}, {"contentEncoding": "base64"}])
def test_base64_is_enforced(probe, schema):
    # The valid ones are from RFC 4648, section 10.
    good = [json.dumps(text) for text in ("", "Zg==", "Zm8=", "Zm9v", "Zm9vYmE=")]
    assert probe.accepted(STRING | schema, [*good, '"Zg="', '"Z"', '"a b c"']) == good


@pytest.mark.parametrize(
    "branches",
    [["a", "b"], ["a", "b", "c"], ["ab", "cd"], ["a", "ab", "c"], ["ab", "bc", "d"]],
)
def test_one_of_required_keys_is_exact(probe, branches):
    schema: Any = {"type": "object", "properties": dict.fromkeys("abcd", INTEGER)}
    schema["oneOf"] = [{"required": list(keys)} for keys in branches]
    subsets = [keys for size in range(5) for keys in itertools.combinations("abcd", size)]
    assert_means(probe, schema, schema, [dict.fromkeys(keys, 1) for keys in subsets])


def test_one_of_objects_with_keys_of_their_own(probe):
    schema = {"oneOf": [{"properties": {key: INTEGER}, "required": [key]} for key in "ab"]}
    assert_means(probe, schema, schema, [{}, {"a": 1}, {"b": 1}, {"a": 1, "b": 1}])


@pytest.mark.parametrize(("minimum", "maximum"), [(0, 9), (2, 2), (1, 1), (3, 4)])
def test_unique_items_of_an_enum(probe, minimum, maximum):
    schema = {"type": "array", "items": {"enum": ["a", "b", 1, 1.0]}, "uniqueItems": True}
    schema |= {"minItems": minimum, "maxItems": maximum}
    lists = [each for size in range(5) for each in itertools.product(["a", "b", 1], repeat=size)]
    assert_means(probe, schema, schema, lists)


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"extends": INTEGER}, "schema.extends cannot be enforced"),
        ({"disallow": "string"}, "schema.disallow cannot be enforced"),
        ({"format": "date", "formatMinimum": "2020-01-01"}, "schema.formatMinimum cannot be"),
        (STRING | {"format": "ipv4network"}, "which cannot be enforced"),
        ({"items": STRING, "uniqueItems": True}, "unless the items are an enum"),
        ({"items": {"enum": list(range(40))}, "uniqueItems": True}, "lower maxItems"),
        (record(a={"type": "TEXT"} | NULLABLE), "schema.properties.a.type"),
    ],
)
def test_what_a_dialect_asks_in_vain_is_refused(probe, schema, words):
    assert words in probe.ask(schema).get("error", "")
