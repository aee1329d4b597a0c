"""JSON schemas to sample under, and validation by the `jsonschema` package."""

import json
import random
import re
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

FORMATS = "date time date-time duration email hostname ipv4 ipv6 uri uri-reference uuid".split()  # noqa: SIM905
# jsonschema passes any string for a format whose package is missing.
assert set(FORMATS) <= set(Draft202012Validator.FORMAT_CHECKER.checkers)
PATTERNS = [
    r"^[A-Z]{2}-\d{3,5}$",
    r"^(red|gr[ae]y|\"quoted\"|back\\slash)$",
    r"[.,]\S?$",
    r"^https://",
    r"^[^\s\"]+( \S+)?$",
    r"^(?:a|bc)*?\n\t[é-ü]\W\D$",
    r"^[\w.-]+$",
    r"^$|^.{2}\x01$",
]
NAMES = ["id", "title", "description", "a b", 'q"\\', "名前", "", "type", "$ref"]


def is_valid(schema: Any, value: Any) -> bool:
    judge = validator_for(schema, Draft202012Validator)
    return judge(schema, format_checker=judge.FORMAT_CHECKER).is_valid(value)


def assert_valid(schema: Any, text: str) -> None:
    """It is JSON of the schema, with no more than one space between two tokens."""
    value = json.loads(text)
    # Fails for half of a surrogate pair.
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    assert is_valid(schema, value), f"{text} does not fit {json.dumps(schema)}"
    between = re.sub(r'"(\\.|[^"\\])*"', '""', text)
    assert not re.search(r"[\t\r\n]|  |^ | $", between), text


def record(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def random_number(rng: random.Random) -> dict[str, Any]:
    whole = rng.random() < 0.5
    low = rng.choice([0, 1, -1, -0.5, 0.001, 9.99, 18, -273.15, 1e6, -(2**31)])
    schema: dict[str, Any] = {"type": "integer" if whole else "number"}
    if rng.random() < 0.7:
        schema[rng.choice(["minimum", "exclusiveMinimum"])] = low
    if rng.random() < 0.7:
        width = rng.choice([15, 100, 2**32] if whole else [0.01, 1, 90.5])
        schema[rng.choice(["maximum", "exclusiveMaximum"])] = low + width
    if whole and rng.random() < 0.3:
        schema["multipleOf"] = rng.choice([2, 5, 7])
    return schema


def random_string(rng: random.Random) -> dict[str, Any]:
    minimum = rng.choice([0, 1, 3, 14])
    choices: list[dict[str, Any]] = [
        {},
        {"minLength": minimum},
        {"minLength": minimum, "maxLength": minimum + rng.choice([0, 2, 15, 130])},
        {"pattern": rng.choice(PATTERNS)},
        {"pattern": rng.choice(PATTERNS), "maxLength": rng.choice([10, 20])},
        {"format": rng.choice(FORMATS)},
        {"format": "uri", "minLength": 1, "maxLength": 24},
    ]
    return {"type": "string"} | rng.choice(choices)


def random_scalar(rng: random.Random) -> Any:
    fixed = [
        {"type": "boolean"},
        {"type": ["integer", "null"], "minimum": 3},
        {"enum": ["a", "ab", "a\nb", "🙂", 1, 1.5, None, {"k": [1]}]},
        {"type": "string", "enum": ["no", "long enough", 7], "minLength": 3},
        {"const": None},
    ]
    return rng.choice([random_number(rng), random_string(rng), rng.choice(fixed)])


def random_object(rng: random.Random, depth: int) -> dict[str, Any]:
    names = rng.sample(NAMES, rng.randint(1, 4))
    return {
        "type": "object",
        "properties": {name: random_part(rng, depth - 1) for name in names},
        "required": [name for name in names if rng.random() < 0.6],
    } | rng.choice([{}, {"additionalProperties": False}, {"minProperties": 1}])


def random_part(rng: random.Random, depth: int) -> Any:
    def part() -> Any:
        return random_part(rng, depth - 1)

    minimum = rng.choice([0, 0, 1, 2])
    counts = {"minItems": minimum} | rng.choice([{}, {"maxItems": minimum + rng.randint(0, 5)}])
    match rng.randrange(11) if depth > 0 else -1:
        case 0 | 1:
            return random_object(rng, depth)
        case 2:
            return {"type": "array", "items": part()} | counts
        case 3:
            return {"type": "array", "prefixItems": [part(), part()], "items": False} | counts
        case 4:
            return {"anyOf": [part(), part()]}
        case 5:
            return {"oneOf": [record(kind={"const": tag}, value=part()) for tag in ("x", "y")]}
        case 6:
            keys = rng.choice([{}, {"propertyNames": {"pattern": "^[a-c]{2}$"}}])
            return {"type": "object", "additionalProperties": part(), "maxProperties": 2} | keys
        case 7:
            return {"allOf": [{"$ref": "#/$defs/tree"}, {"properties": {"size": {"maximum": 5}}}]}
    return random_scalar(rng)


def random_schema(seed: int) -> dict[str, Any]:
    """A random schema for an object. At least one value satisfies it."""
    children = {"type": "array", "items": {"$ref": "#/$defs/tree"}, "maxItems": 1}
    tree = record(size={"type": "integer", "minimum": 0}, children=children)
    return random_object(random.Random(seed), depth=3) | {"$defs": {"tree": tree}}


def json_schema(schema: Any) -> dict[str, Any]:
    """The `response_format` that asks for it."""
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
