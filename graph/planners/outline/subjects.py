"""The subjects that a user names, which a split answer must cover: the items of a list, and both sides of an "and".

To take too much for a subject is harmless, as the answer is then only direct.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import regex

from skelter.core.types import Message
from skelter.graph.planners.outline.sections import sentences
from skelter.graph.words import UNSPACED, words_of

Subject = tuple[str, ...]  # its words, in lower case

_LONGEST_ITEM = 4  # words. Longer text between two commas is a clause
_CONJUNCTIONS = (
    "and|or|versus|vs|und|oder|et|ou|och|og|eller|ja|oraz|lub|és|ve|veya|dan|atau|và|hoặc|"
    "и|или|та|або|και|او|أو|یا|اور|और|या|तथा|एवं|এবং|மற்றும்|그리고|및|또는"  # noqa: RUF001
)
_MARK = r"(?:[,;](?!\d{3}\b)|[、，；،؛·・|/])"  # noqa: RUF001
_JOINER = rf"(?:(?<=\s)(?:(?i:{_CONJUNCTIONS})\.?|[yeo&])(?=\s)|以及|或者|还是|[和与與及或と]|และ|หรือ|(?<=\s)و)"
_SEPARATOR = regex.compile(rf"({_MARK}\s*{_JOINER}?|{_JOINER})")
_LIST_MARK = regex.compile(r"\s*(?:[-*•–]|\(?(?:\d{1,3}|\p{L})[.)])\s+")  # noqa: RUF001
_FILLER = regex.compile(
    "an?|the|of|in|on|to|for|with|about|as|such|also|other|more|etc|so|its?|their|my|your|is|are|do|does|based|"
    "what|which|who|why|how|el|l[aeo]s?|l|un[ae]?|d[eu]s?|der|die|das|eine?n?|il|os?"
)


class Coverage:
    """Which of the user's subjects an answer has mentioned so far."""

    def __init__(self, conversation: Sequence[Message]) -> None:
        """They are those of the user's last message. If it has none, it may refer to the list in an earlier one."""
        *earlier, last = [message["content"] for message in conversation if message["role"] == "user"] or [""]
        self._groups = list(_groups(last))
        for text in reversed(earlier):
            self._groups = self._groups or [group for group in _groups(text) if len(group) > 2]
        self.missing = {subject for group in self._groups for subject in group}

    def note(self, text: str) -> None:
        """A subject is mentioned if each of its words is there, whatever its ending."""
        beginnings = {word[:end] for word in words_of(text) for end in range(1, len(word) + 1)}
        self.missing = {subject for subject in self.missing if not beginnings.issuperset(map(_stem, subject))}

    @property
    def loses_some(self) -> bool:
        """A pair of which neither side is mentioned is a turn of phrase, such as "pros and cons"."""
        gaps = [(len(self.missing.intersection(group)), len(group)) for group in self._groups]
        return any(missing and (missing, size) != (2, 2) for missing, size in gaps)


def _groups(text: str) -> Iterator[list[Subject]]:
    """Each list or pair. A pair counts only in a sentence that asks for something."""
    lines = [line for line in text.splitlines() if line.strip()]
    for is_item, run in groupby(lines, _is_item):
        if is_item and len(items := _named([_content(_LIST_MARK.sub("", line, count=1)) for line in run])) > 1:
            yield items
    parts = sentences(text)
    has_question = any(sentence.rstrip().endswith("?") for sentence in parts)
    for sentence in parts:
        asks = not (has_question and sentence.rstrip().endswith("."))
        yield from (group for group in _enumerations(sentence) if len(group) > (1 if asks else 2))


def _is_item(line: str) -> bool:
    return bool(_LIST_MARK.match(line)) or (_is_short(line) and line.rstrip()[-1] not in ":?")


def _enumerations(sentence: str) -> Iterator[list[Subject]]:
    """Runs of separators with little between them. The first and last items run on into the sentence."""
    pieces = _SEPARATOR.split(sentence)
    phrases, separators, first = pieces[::2], pieces[1::2], 0
    for last in range(1, len(phrases)):
        if last + 1 < len(phrases) and _is_short(phrases[last]):
            continue
        if last - first > 1 or not regex.match(_MARK, separators[first]):  # one comma makes no list
            opening, *inner, closing = map(_content, phrases[first : last + 1])
            yield _named([_nearest(opening[::-1])[::-1], *inner, _nearest(closing)])
        first = last


def _named(items: list[Subject]) -> list[Subject]:
    return list(dict.fromkeys(filter(None, items)))


def _nearest(words: Subject) -> Subject:
    return words[: 2 if words and regex.match(UNSPACED, words[0]) else 1]


def _is_short(text: str) -> bool:
    return sum(0.5 if regex.match(UNSPACED, word) else 1 for word in words_of(text)) <= _LONGEST_ITEM


def _content(text: str) -> Subject:
    return tuple(word for word in words_of(text) if not _FILLER.fullmatch(word))


def _stem(word: str) -> str:
    """Without what may be an ending, as in cherries and cherry."""
    if word.isdigit() or len(word) < 4:
        return word
    return word.removesuffix("s") if len(word) == 4 else word[: max(4, len(word) - 3)]
