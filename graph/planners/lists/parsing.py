"""Finds the one list in a text, by its layout alone. Anything that could be read in two ways is no list."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import regex

from skelter.graph.planners.lists.wording import EACH, THESE

MIN_ITEMS = 3

_MOST_LINES = 20_000  # bounds the time that a request can take from the coordinator
_LONGEST_INSTRUCTION = 300  # characters, where only its wording sets it apart from the items
_WRAPPED = 50  # characters in a line that may have been broken in mid-sentence
_COLONS = (":", "\N{FULLWIDTH COLON}")
_WIDE_ENDS = "\N{IDEOGRAPHIC COMMA}\N{FULLWIDTH FULL STOP}\N{FULLWIDTH COLON}\N{FULLWIDTH RIGHT PARENTHESIS}"
_OPENING = "[(\\[#\N{FULLWIDTH LEFT PARENTHESIS}]"
_MARK = regex.compile(
    rf"""(?P<indent>[ \t]*+)(?P<mark>
        (?P<start>{_OPENING}|\p{{L}}{{1,12}}\ ?\#?)?(?P<count>\d{{1,4}})(?P<end>[.):\]](?=\s)|\ -(?=\s)|[{_WIDE_ENDS}])
      | (?P<start>\#|\p{{Lu}})(?P<count>\d{{1,4}})(?=\s)
      | (?P<start>{_OPENING})?(?P<count>[A-Za-z])(?P<end>[.):](?=\s)|[{_WIDE_ENDS}])
      | (?P<count>[\u2460-\u2473])
      | (?P<start>[-*+\u2013\u2014](?=\s)|[\u2022\u00b7\u25e6\u25aa\u25cf\u30fb]|Q:)
    )[ \t]*+(?=\S)""",
    regex.VERBOSE,
)


class Item(NamedTuple):
    mark: str  # such as "3.", "Q3:" or "-". Empty for a plain line or paragraph
    text: str


@dataclass(frozen=True, slots=True)
class ItemList:
    before: str  # with the line breaks that lead to the list
    items: Sequence[Item]
    after: str  # with those that follow it
    separator: str  # between two items

    def with_items(self, items: Sequence[Item]) -> str:
        """The text, had it listed these."""
        return self.before + self.separator.join(f"{mark} {text}".lstrip() for mark, text in items) + self.after


def find_list(text: str, fewest: int = MIN_ITEMS) -> ItemList | None:
    if "```" in text or text.count("\n") > _MOST_LINES:
        return None
    lines = [line.rstrip() for line in text.removeprefix("\ufeff").strip().split("\n")]
    marks = {number: mark for number, line in enumerate(lines) if (mark := _MARK.match(line))}
    found = _marked(lines, marks) if len(marks) >= fewest else _unmarked(lines)
    return found if found and len(found.items) >= fewest else None


def _marked(lines: list[str], marks: dict[int, regex.Match[str]]) -> ItemList | None:
    """The first mark sets the style. Lines with any other, such as a question's options, belong to their item."""
    first = next(iter(marks.values()))
    starts = [number for number, mark in marks.items() if _style(mark) == _style(first)]
    counts = [_count(marks[number]["count"]) for number in starts if first["count"]]
    if any(later != earlier + 1 for earlier, later in pairwise(counts)):
        return None
    bodies = ["\n".join(lines[start:end]).rstrip() for start, end in pairwise(starts)]
    if any(body.endswith(_COLONS) or regex.search(r"\n\n\S", body) for body in bodies):  # a heading of a second list
        return None
    end = starts[-1] + 1
    wraps = any("\n" in body for body in bodies)
    while end < len(lines) and lines[end] and (wraps or lines[end][0].isspace()):
        end += 1
    if max(marks) >= end:
        return None
    bodies.append("\n".join(lines[starts[-1] : end]))
    items = [Item(marks[start]["mark"], body[marks[start].end() :]) for start, body in zip(starts, bodies, strict=True)]
    return _among(lines, starts[0], end, items, spaced=not lines[starts[-1] - 1])


def _style(mark: regex.Match[str]) -> tuple[str | bool | None, ...]:
    """Numbers may be aligned on the right, so only for a bullet does the indent count."""
    count = mark["count"]
    return mark["start"], mark["end"], count.isalpha() if count else mark["indent"]


def _count(count: str) -> int:
    return ord(count) if count.isalpha() else int(unicodedata.normalize("NFKC", count))


def _unmarked(lines: list[str]) -> ItemList | None:
    """The lines of the only paragraph that has several, or else the paragraphs."""
    filled = [number for number, line in enumerate(lines) if line]
    adjacent = [number for number, following in pairwise(filled) if following == number + 1]
    units = [*adjacent, adjacent[-1] + 1] if adjacent else filled
    if len(units) < MIN_ITEMS or (adjacent and units[-1] - units[0] >= len(units)):
        return None
    first, last = lines[units[0]], lines[units[-1]]
    elsewhere = any(_is_instruction(lines[number]) for number in filled if not units[0] <= number <= units[-1])
    if first.endswith(_COLONS):
        units = units[1:]
    elif sum([elsewhere, _is_instruction(first), _is_instruction(last)]) != 1:
        return None
    elif not elsewhere:
        units = units[1:] if _is_instruction(first) else units[:-1]
    texts = [lines[number] for number in units]
    is_code = any(text[0].isspace() or text.endswith((*_COLONS, ";", "{")) for text in texts)
    is_wrapped = any(
        len(text) > _WRAPPED and text[-1].isalnum() and more[0].islower() for text, more in pairwise(texts)
    )
    if is_code or is_wrapped:
        return None
    return _among(lines, units[0], units[-1] + 1, [Item("", text) for text in texts], spaced=not adjacent)


def _is_instruction(line: str) -> bool:
    return len(line) <= _LONGEST_INSTRUCTION and (
        line.endswith(_COLONS) or bool(EACH.search(line) or THESE.search(line))
    )


def _among(lines: list[str], start: int, end: int, items: list[Item], spaced: bool) -> ItemList:
    before, after = "".join(f"{line}\n" for line in lines[:start]), "".join(f"\n{line}" for line in lines[end:])
    return ItemList(before, items, after, "\n\n" if spaced else "\n")
