"""Schemas that are small to send, and costly to compile or to follow."""

from typing import Any

from support.cluster import Cluster
from support.schemas import json_schema, record

STRING = {"type": "string"}


def alike(branches: int) -> dict[str, Any]:
    """Objects that differ only after a string, so that a mask within it follows them all."""
    ends = [{"properties": {"b": {"const": i}}} for i in range(branches)]
    return record(a=STRING, b={}) | {"anyOf": ends}


def recursive(branches: int) -> dict[str, Any]:
    """Nested lists, of which each fits every branch."""
    lists = [{"type": "array", "items": {"$ref": "#"}, "maxItems": 9 + i} for i in range(branches)]
    return {"anyOf": [*lists, STRING]}


def slow_to_compile(variant: int) -> dict[str, Any]:
    """Thousands of keys. No two variants have a rule in common."""
    return record(**{f"{variant}p{i}": {"const": variant} for i in range(2500)})


def guided(cluster: Cluster, schema: Any, bias: dict[str, int], **fields: Any) -> dict[str, Any]:
    """A request for /v1/completions. `bias` is keyed by the texts of single tokens."""
    texts = [{"prompt": text, "add_special_tokens": False} for text in bias]
    tokens = [str(cluster.post("/tokenize", each)["tokens"][0]) for each in texts]
    request = {"prompt": "Hi", "seed": 1, "response_format": json_schema(schema)}
    return request | {"logit_bias": dict(zip(tokens, bias.values(), strict=True))} | fields
