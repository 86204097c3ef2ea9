"""Makes separately written paragraphs read as one answer, within one budget of tokens."""

import re
from itertools import accumulate

_CLOSERS = r"[\"'\u201d\u2019)*]*"
_WIDE_STOPS = r"\u3002\uff01\uff1f"
_STOP = rf"(?<!\b[A-Z])(?<!\b[A-Z][a-z])(?<!\d)[.!?]++{_CLOSERS}(?=\s+[^a-z\s]|\s*$)"
_SENTENCE = re.compile(rf".*?(?:{_STOP}|[{_WIDE_STOPS}]+|\Z)", re.DOTALL)
_ENDED = re.compile(rf"[.!?{_WIDE_STOPS}]{_CLOSERS}$")

_OVERLAP = 0.55  # of its words, in one earlier section, that make a section a repeat
_FEW = 5  # words, too few to tell by
_FILLER = re.compile(
    "about|also|been|could|from|have|helps?|inclu|into|lead|like|many|might|more|other|some|such|than|that|their|"
    "them|there|these|they|this|those|very|were|what|when|which|while|will|with|would|your"
)


def sentences(text: str) -> list[str]:
    """Joined, they are the text. In doubt (an initial, a title, a number) two are taken for one."""
    return [sentence for sentence in _SENTENCE.findall(text) if sentence]


def _stems(text: str) -> set[str]:
    """Short words are mostly grammar, and a word's start stands for all of its forms."""
    stems = {word[:5] for word in re.findall(r"[^\W\d]{4,}", text.casefold())}
    return {stem for stem in stems if not _FILLER.fullmatch(stem)}


class Said:
    """The sections of an answer so far."""

    def __init__(self, question: str) -> None:
        self._given = _stems(question)
        self._sections: list[set[str]] = []
        self._texts: set[str] = set()

    def news(self, title: str, text: str) -> bool:
        """Take note of a section, unless it is empty, or mostly repeats an earlier one and the user did not name it.

        Sections go whole or not at all: without a sentence, the next one often has nothing to refer to.
        """
        stems, plain = _stems(f"{title} {text}") - self._given, text.strip().casefold()
        if not plain or plain in self._texts:
            return False
        asked_for = _stems(title) <= self._given
        if (
            not asked_for
            and len(stems) >= _FEW
            and any(len(stems & earlier) >= _OVERLAP * len(stems) for earlier in self._sections)
        ):
            return False
        self._sections.append(stems)
        self._texts.add(plain)
        return True


def endings(text: str, cut_off: bool) -> list[str]:
    """The text up to the end of each of its sentences, shortest first. What a limit has broken off is left out."""
    parts = sentences(text.rstrip())
    if cut_off and parts and not _ENDED.search(parts[-1]):
        parts.pop()
    return list(accumulate(parts))


def allowance(left: int, later: list[int]) -> int:
    """The tokens that a section may take: an equal share, and what the later sections do not need of theirs."""
    return left - sum(min(tokens, left // (len(later) + 1)) for tokens in later)
