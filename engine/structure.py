"""The grammar, in llguidance's Lark syntax, of an answer that must be JSON or may call tools."""

import json
from collections.abc import Mapping
from typing import Any

from skelter.engine.grammar import check, unfollowable
from skelter.engine.request import InvalidRequest, Refusal, Schema, Tools
from skelter.engine.text import any_of
from skelter.engine.tools import CallFormat

# With fixed spacing most punctuation is forced, and a model cannot spend its answer on blanks.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NO_PARAMETERS = {"properties": {}, "additionalProperties": False}
_EXACT = 2**53 - 1  # llguidance rounds whole numbers past this
_BOUNDS = {"maximum": 1, "exclusiveMaximum": 1, "minimum": -1, "exclusiveMinimum": -1}


def _in_range(value: Any, key: str = "", literal: bool = False) -> Any:
    """A schema with its widest bounds drawn in, which still gives only answers that fit."""
    literal |= key in ("const", "enum")
    if isinstance(value, dict):
        return {name: _in_range(each, name, literal) for name, each in value.items()}
    if isinstance(value, list):
        return [_in_range(each, "", literal) for each in value]
    if isinstance(value, int | float) and abs(value) > _EXACT and (literal or key in _BOUNDS):
        if literal or (value > 0) != (_BOUNDS[key] > 0):
            raise unfollowable(f"it requires a number beyond ±{_EXACT}")
        return _BOUNDS[key] * _EXACT
    return value


def _fitting(schema: Schema, strict: bool = True) -> str:
    options = {**_SPACING, "lenient": not strict, "coerce_one_of": not strict}
    return f"%json {json.dumps({**_in_range(schema), 'x-guidance': options})}"


def _arguments(function: dict[str, Any], strict: bool) -> str:
    parameters = function.get("parameters") or _NO_PARAMETERS
    try:
        check(f"start: {(fitting := _fitting({**parameters, 'type': 'object'}, strict))}")
    except InvalidRequest as error:
        if strict:
            raise unfollowable(f"in {function['name']}, {str(error).partition(': ')[2]}") from None
        return _fitting({"type": "object"})
    return fitting


def answer_grammar(schema: Schema | None, tools: Tools | None, form: CallFormat, marks: Mapping[str, int]) -> str:
    """`marks` are the tokens that a grammar can name only by number. Empty if the answer is free."""
    if not tools or (schema is not None and not tools.callable):
        return "" if schema is None else f"start: {_fitting(schema)}"
    no_call = f"TEXT: /(?s).*/ & ~(/(?s).*/ {json.dumps(form.trigger)} /(?s).*/)"
    if not tools.callable:  # a model that may begin a tag but not finish it writes nonsense
        return f"start: TEXT\n{no_call}" + r" & ~/(?s)\s*<.*/" * (
            form.trigger.startswith("<") and form.trigger not in marks
        )
    mark = any_of(marks)

    def exactly(text: str) -> str:
        parts = filter(None, mark.split(text))
        return " ".join(f"<[{marks[part]}]>" if part in marks else json.dumps(part) for part in parts)

    functions = [tool["function"] for tool in tools.definitions if tool["function"]["name"] in tools.callable]
    rules = [
        f"call_{index}: {exactly(each['name'] + form.middle)} {_arguments(each, each['name'] in tools.strict)}"
        for index, each in enumerate(functions)
    ]
    more = f"({exactly(form.between)} call)*" if form.between and tools.parallel else ""
    rules += [
        f"call: {' | '.join(f'call_{index}' for index in range(len(functions)))}",
        f"calls: {exactly(form.before.removeprefix(form.trigger))} call {more} {exactly(form.after)}",
    ]
    trigger = exactly(form.trigger)
    if tools.required:
        rules += [f"start: {trigger} calls"]
    elif schema is not None and form.trigger.startswith("{"):
        reason = "This model's calls are bare JSON, so with response_format, tool_choice cannot be auto."
        raise InvalidRequest(Refusal(reason, param="tool_choice"))
    elif schema is not None:
        rules += [f"start: answer | {trigger} calls", f"answer: {_fitting(schema)}"]
    elif form.trigger in marks:
        rules += [f"start: TEXT ({trigger} calls)?", no_call]
    else:
        rules += ["start: TEXT | talk calls", f"talk[lazy]: TEXT {trigger}", "TEXT: /(?s).*/"]
    return "\n".join(rules)
