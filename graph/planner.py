"""Has the large model outline an answer, and reads the outline as nodes."""

import re
from collections.abc import Sequence

from skelter.graph.dag import Node
from skelter.graph.models import Job, Message, Models, Refused
from skelter.graph.prompts import EXAMPLE_SUBJECTS, PLAN_OPENING, plan_messages, point_task

MOST_POINTS = 8

_PLAN_TOKENS = 200
_LONGEST_TITLE = 100
_POINT = re.compile(r"(\d{1,2})[.)]\s(.*)")
_EASY, _HARD = 0.25, 0.75


async def plan(conversation: Sequence[Message], models: Models) -> list[Node]:
    """The answer's points, or none if the outline is unusable."""
    job = Job(plan_messages(conversation), PLAN_OPENING, _PLAN_TOKENS, ("\n\n", f"\n{MOST_POINTS + 1}."), greedy=True)
    try:
        written = [progress async for progress in models.write("large", job)]
    except Refused:  # the conversation may still fit without the examples
        return []
    nodes = parse(PLAN_OPENING + "".join(progress.text for progress in written))
    return [] if written[-1].cut_off or _outlines_an_example(nodes, conversation) else nodes


def _outlines_an_example(nodes: Sequence[Node], conversation: Sequence[Message]) -> bool:
    """Given a message with nothing to outline, such as a greeting, a model goes back to the examples' questions."""
    said = " ".join(message["content"] for message in conversation).lower()
    planned = " ".join(node.title for node in nodes).lower()
    return any(re.search(subject, planned) and not re.search(subject, said) for subject in EXAMPLE_SUBJECTS)


def parse(outline: str) -> list[Node]:
    """Lines like `3. Title | hard | needs 1, 2`. A point can only need earlier ones, so there is never a cycle."""
    points: list[tuple[str, str]] = []
    for line in outline.splitlines():
        if match := _POINT.fullmatch(line.strip()):
            title, _, labels = match[2].partition("|")
            if int(match[1]) != len(points) + 1:
                return []
            points.append((title.strip(" \t*:."), labels.lower()))
    titles = [title for title, _ in points]
    distinct = {title.casefold() for title in titles if 0 < len(title) <= _LONGEST_TITLE}
    if not 2 <= len(points) <= MOST_POINTS or len(distinct) < len(points):
        return []
    return [
        Node(
            id=str(number),
            title=title,
            needs=tuple(str(need) for need in range(1, number) if str(need) in re.findall(r"\d+", labels)),
            difficulty=_EASY if "easy" in labels else _HARD,
            task=point_task(titles, number),
            heading=f"{number}. **{title}**:",
            stop=("\n\n", f"\n{number + 1}."),
        )
        for number, (title, labels) in enumerate(points, 1)
    ]
