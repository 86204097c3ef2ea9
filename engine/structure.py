"""The grammar, in llguidance's Lark syntax, of an answer that must be JSON or may call tools."""

import json
import re
from collections.abc import Mapping

from skelter.engine.request import Schema, Tools
from skelter.engine.tools import CallFormat

# With fixed spacing most punctuation is forced, and a model cannot spend its answer on blanks.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_NO_PARAMETERS = {"properties": {}, "additionalProperties": False}


def _fitting(schema: Schema, strict: bool = True) -> str:
    options = {**_SPACING, "lenient": not strict, "coerce_one_of": not strict}
    return f"%json {json.dumps({**schema, 'x-guidance': options})}"


def answer_grammar(schema: Schema | None, tools: Tools | None, form: CallFormat, marks: Mapping[str, int]) -> str:
    """`marks` are the tokens that a grammar can name only by number. Empty if the answer is free."""
    if not tools or (schema is not None and not tools.callable):
        return "" if schema is None else f"start: {_fitting(schema)}"
    no_call = f"TEXT: /(?s).*/ & ~(/(?s).*/ {json.dumps(form.trigger)} /(?s).*/)"
    if not tools.callable:  # a model that may begin a tag but not finish it writes nonsense
        return f"start: TEXT\n{no_call}" + " & ~/(?s)\\s*<.*/" * form.trigger.startswith("<")
    mark = re.compile(f"({'|'.join(map(re.escape, sorted(marks, key=len, reverse=True))) or '(?!)'})")

    def exactly(text: str) -> str:
        return " ".join(
            f"<[{marks[part]}]>" if part in marks else json.dumps(part) for part in mark.split(text) if part
        )

    functions = [tool["function"] for tool in tools.definitions if tool["function"]["name"] in tools.callable]
    rules = [
        f"call_{index}: {exactly(function['name'] + form.middle)} "
        + _fitting(
            {**(function.get("parameters") or _NO_PARAMETERS), "type": "object"}, function["name"] in tools.strict
        )
        for index, function in enumerate(functions)
    ]
    more = f"({exactly(form.between)} call)*" if form.between and tools.parallel else ""
    rules += [
        f"call: {' | '.join(f'call_{index}' for index in range(len(functions)))}",
        f"calls: {exactly(form.before.removeprefix(form.trigger))} call {more} {exactly(form.after)}",
    ]
    trigger = exactly(form.trigger)
    if tools.required:
        rules += [f"start: {trigger} calls"]
    elif schema is not None:
        rules += [f"start: answer | {trigger} calls", f"answer: {_fitting(schema)}"]
    elif form.trigger in marks:
        rules += [f"start: TEXT ({trigger} calls)?", no_call]
    else:
        rules += ["start: TEXT | talk calls", f"talk[lazy]: TEXT {trigger}", "TEXT: /(?s).*/"]
    return "\n".join(rules)
