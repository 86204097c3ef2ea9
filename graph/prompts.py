"""What we put to the models. The nodes of a planned answer get no words of ours: each continues the answer itself."""

import re
from collections.abc import Sequence

from skelter.graph.dag import Node
from skelter.graph.models import Job, Message

SEPARATOR = "\n\n"

_PLAN = "(List only the headings of your answer, without details.)"
_ENGLISH = re.compile(r"\b(the|and|what|how|why|which|should|can|with|about)\b", re.IGNORECASE)


def asking(conversation: Sequence[Message], task: str) -> list[Message]:
    """The conversation with `task` added to the user's turn: some chat templates refuse two turns in a row."""
    *earlier, last = conversation
    if last["role"] != "user":
        return [*conversation, {"role": "user", "content": task}]
    return [*earlier, {**last, "content": f"{last['content']}{SEPARATOR}{task}"}]


def plan_messages(conversation: Sequence[Message]) -> list[Message]:
    """English words would draw an outline out of the user's language. There the grammar alone makes it one."""
    english = _ENGLISH.search(conversation[-1]["content"])
    return asking(conversation, _PLAN) if english else list(conversation)


def heading(number: int, title: str) -> str:
    return f"{number}. **{title}**:"


def node_job(conversation: Sequence[Message], node: Node, needed: Sequence[str]) -> Job:
    """What nodes share comes first, so that it is computed once."""
    messages, opening = list(conversation), SEPARATOR.join(filter(None, [*map(str.strip, needed), node.heading]))
    if node.task:
        material = ["Already written:", *needed] if needed else []
        messages, opening = asking(conversation, SEPARATOR.join([*material, node.task])), ""
    return Job(
        messages,
        opening,
        node.limit,
        node.stop,
        node.grammar,
        gate=node.gate,
        by_line=not node.live,
        may_think=node.may_think,
    )
