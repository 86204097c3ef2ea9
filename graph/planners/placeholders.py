"""How the text of one of a caller's nodes gets into the prompt of another."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pydantic_core import from_json, to_json

from skelter.core.types import Request
from skelter.graph.dag import Node, invalid_graph
from skelter.graph.planners.base import GivenNode
from skelter.graph.planners.lists.parsing import find_list
from skelter.graph.prompts import SEPARATOR, with_instruction

ITEM = "item"

_MAX_PROMPT = 2 * 2**20  # characters
_PLACEHOLDER = re.compile(r"\{\{([^{}]{1,260})\}\}")


def part_id(id: str, number: int) -> str:
    return f"{id}[{number}]"


def with_prompt(given: GivenNode, item: str | None, node: Node, needed: Sequence[str]) -> Request:
    """`{{id}}` stands for the text of a needed node, and `{{item}}` for a map's item. Other braces stay as they are.

    Needed text that has no placeholder comes before the prompt, and an item that has none comes after it.
    """
    texts = dict(zip(given.needs, needed, strict=True)) | ({} if item is None else {ITEM: item})
    placed = [name for name in map(str.strip, _PLACEHOLDER.findall(given.prompt)) if name in texts]
    if sum(len(texts[name]) for name in placed) > _MAX_PROMPT:
        raise invalid_graph(f"The prompt of node {node.id!r} grows past the limit of {_MAX_PROMPT} characters.")
    prompt = _PLACEHOLDER.sub(lambda match: texts.get(match[1].strip(), match[0]).strip(), given.prompt)
    others = [texts[need] for need in given.needs if need not in placed and need != given.map]
    before, after = ["Already written:", *others] if others else [], [] if item is None or ITEM in placed else [item]
    instruction = SEPARATOR.join([*before, prompt, *after])
    return replace(node.request, prompt=with_instruction(node.request.messages, instruction))


def items_of(text: str) -> list[str]:
    """Those of a JSON array, or of the only array in a JSON object; else of a marked list; else the lines."""
    with suppress(ValueError):
        value = from_json(text)
        arrays = [each for each in (value.values() if isinstance(value, dict) else [value]) if isinstance(each, list)]
        if len(arrays) == 1:
            return [each if isinstance(each, str) else to_json(each).decode() for each in arrays[0]]
    if (found := find_list(text, fewest=1)) and found.items[0].mark:
        return [item.text for item in found.items]
    return [line.strip() for line in text.split("\n") if line.strip()]
