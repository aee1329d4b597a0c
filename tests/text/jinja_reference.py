"""jinja2, with the settings and additions that transformers gives it for chat templates."""

import json
from copy import deepcopy
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from probe import Probe, RefusedError

DEFAULTS = {"add_generation_prompt": False, "tools": None, "documents": None}


class _Generation(Extension):
    """The generation tag only marks text for training. Its body has a scope of its own."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(value: object, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


_ENVIRONMENT = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
)
_ENVIRONMENT.filters["tojson"] = _to_json
_ENVIRONMENT.globals.update(
    raise_exception=_raise, strftime_now=lambda pattern: datetime.now().strftime(pattern)
)


@cache
def _compile(source: str) -> Template:
    return _ENVIRONMENT.from_string(source)


def render(source: str, variables: dict[str, Any]) -> str:
    # jinja2's indent changes a list that it is given.
    return _compile(source).render(deepcopy(DEFAULTS | variables))


def outcomes(probe: Probe, source: str, variables: dict[str, Any]) -> tuple[str | None, str | None]:
    """tandem's text and jinja2's. None stands for a failure."""
    try:
        ours = probe.render(source, variables)
    except RefusedError:
        ours = None
    try:
        return ours, render(source, variables)
    except (TemplateError, TypeError, ValueError, LookupError, ArithmeticError, AttributeError):
        return ours, None
