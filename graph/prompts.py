"""The words that we put to the models. What nodes share comes first, so that it is computed once."""

from collections.abc import Sequence

from skelter.graph.dag import Node
from skelter.graph.models import Message

_PLAN = (
    "Do not answer yet. Outline the answer as 3 to 6 numbered points, one a line, each a title of a few words. "
    "Mark each point easy or hard, and say which earlier points it needs, if any."
)

_EXAMPLES = (
    (
        "Should I rent or buy a home?",
        "1. Advantages of renting | easy\n"
        "2. Advantages of buying | easy\n"
        "3. Costs over ten years | hard\n"
        "4. How to decide | hard | needs 1, 2, 3",
    ),
    (
        "Why do coral reefs die, and what can be done?",
        "1. Warming seas | hard\n"
        "2. Ocean acidification | hard\n"
        "3. Pollution | easy\n"
        "4. Overfishing | easy\n"
        "5. Protecting reefs | hard | needs 1, 3",
    ),
)

# How the words begin that mark each example's subject.
EXAMPLE_SUBJECTS = (r"\b(rent|buy|home|hous|mortgage)", r"\b(coral|reef|ocean|seas?\b|marine|overfish)")

PLAN_OPENING = "1."


def _asking(conversation: Sequence[Message], task: str) -> list[Message]:
    """The conversation with `task` added to the user's turn: some chat templates refuse two turns in a row."""
    *earlier, last = conversation
    if last["role"] != "user":
        return [*conversation, {"role": "user", "content": task}]
    return [*earlier, {**last, "content": f"{last['content']}\n\n{task}"}]


def plan_messages(conversation: Sequence[Message]) -> list[Message]:
    system = [message for message in conversation[:1] if message["role"] == "system"]
    examples: list[Message] = []
    for question, outline in _EXAMPLES:
        examples += [{"role": "user", "content": f"{question}\n\n{_PLAN}"}, {"role": "assistant", "content": outline}]
    return _asking([*system, *examples, *conversation[len(system) :]], _PLAN)


def point_task(titles: Sequence[str], number: int) -> str:
    outline = "\n".join(f"{index}. {title}" for index, title in enumerate(titles, 1))
    return (
        f"The answer has this outline:\n{outline}\n\n"
        f"Write only one point of it, as one paragraph of two to four sentences: point {number}."
    )


def node_messages(conversation: Sequence[Message], node: Node, needed: Sequence[str]) -> list[Message]:
    if not node.task:
        return list(conversation)
    material = ["Already written:", *needed] if needed else []
    return _asking(conversation, "\n\n".join([*material, node.task]))
