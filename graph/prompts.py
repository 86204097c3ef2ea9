"""Builds the prompts of nodes. What nodes share comes first, so that it is prefilled once."""

import re
from collections.abc import Sequence
from dataclasses import replace

from skelter.core.types import Message, Request
from skelter.graph.dag import Node

SEPARATOR = "\n\n"

_ENGLISH = re.compile(r"\b(the|and|what|how|why|which|should|can|with|about|each|these)\b", re.IGNORECASE)


def is_english(text: str) -> bool:
    """Added to any other text, an instruction of ours could turn the answer English."""
    return bool(_ENGLISH.search(text))


def with_instruction(messages: Sequence[Message], instruction: str) -> list[Message]:
    """It is added to the user's last turn, as some chat templates refuse two of the user's turns in a row."""
    if messages[-1]["role"] != "user":
        return [*messages, {"role": "user", "content": instruction}]
    return with_content(messages, -1, f"{messages[-1]['content']}{SEPARATOR}{instruction}")


def with_content(messages: Sequence[Message], index: int, content: str) -> list[Message]:
    changed = list(messages)
    changed[index] = {**messages[index], "content": content}
    return changed


def continuing(node: Node, needed: Sequence[str]) -> Request:
    """The node goes on with the assistant's turn, after the passages that it needs and its own heading."""
    parts = [*map(str.strip, needed), node.heading]
    return replace(node.request, assistant_prefix=SEPARATOR.join(filter(None, parts)))
