"""Scores an answer against a workload's labels: as a whole, or an item at a time."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean

_NUMBER = re.compile(r"(?<![\d.])-?\d[\d,]*(?:\.\d+)?")
_OPTION = re.compile(r"\b(?!A [a-z])[A-E]\b")  # not the article
_NUMBERED = re.compile(r"^[*#(\[]*\s?(?:[^\W\d]+ ?)?(\d+)(?:[.):\]]\**|(?<=Q\d) )(?!\d)", re.MULTILINE)
_BULLETED = re.compile(r"^[-*•]\s", re.MULTILINE)
_MOST_LABELS = 4  # different answers in a list that is scored as labels
_TRANSLATION = 0.6  # answers that are at least this long, over their items, are scored as translations


def is_right(text: str, answer: str) -> bool:
    """The last number in the text, the first option's letter, or else the answer anywhere in it."""
    if _NUMBER.fullmatch(answer):
        values = [float(number.replace(",", "")) for number in (answer, *_NUMBER.findall(text)[-1:])]
        return values[1:] == values[:1]
    if _OPTION.fullmatch(answer):
        return _OPTION.findall(text)[:1] == [answer]
    return answer.casefold() in text.casefold()


def item_scores(text: str, items: Sequence[str], answers: Sequence[str]) -> list[float]:
    """From 0 to 1 for each item. An entry gains nothing by quoting its item."""
    found = [entry.replace(item, "").strip() for entry, item in zip(entries(text, len(items)), items, strict=True)]
    pairs, labels = list(zip(found, answers, strict=True)), {answer.casefold() for answer in answers}
    if all(_NUMBER.fullmatch(answer) for answer in answers):
        return [float(is_right(entry, answer)) for entry, answer in pairs]
    if len(labels) <= min(_MOST_LABELS, len(answers) // 2):
        return [float(_first_of(labels, entry) == answer.casefold()) for entry, answer in pairs]
    if sum(map(len, answers)) >= _TRANSLATION * sum(map(len, items)):
        return [chrf(entry, answer) for entry, answer in pairs]
    return [float(answer.casefold() in entry.casefold()) for entry, answer in pairs]


def entries(text: str, count: int) -> list[str]:
    """The part of an answer for each item: by its numbers, or else by its bullets, its paragraphs or its lines."""
    marks: list[re.Match[str]] = []
    for mark in _NUMBERED.finditer(text):
        if int(mark[1]) == len(marks) + 1:
            marks.append(mark)
    if len(marks) != count and len(bullets := list(_BULLETED.finditer(text))) > len(marks):
        marks = bullets
    if len(marks) > 1:
        found = [text[mark.end() : following.start()] for mark, following in pairwise(marks)] + [
            text[marks[-1].end() :]
        ]
    elif len(found := text.strip().split("\n\n")) != count:
        found = [line for line in text.split("\n") if line.strip() and not line.rstrip().endswith(":")]
    return (found + [""] * count)[:count]


def chrf(text: str, reference: str) -> float:
    """The F-score of character n-grams up to 6, with recall counting twice (Popović, 2015)."""
    precisions, recalls = [], []
    for size in range(1, 7):
        ours, theirs = (_ngrams("".join(each.split()), size) for each in (text, reference))
        shared = (ours & theirs).total()
        precisions.append(shared / max(1, ours.total()))
        recalls.append(shared / max(1, theirs.total()))
    precision, recall = fmean(precisions), fmean(recalls)
    return 5 * precision * recall / (4 * precision + recall) if precision else 0.0


def _ngrams(text: str, size: int) -> Counter[str]:
    return Counter(text[start : start + size] for start in range(len(text) - size + 1))


def _first_of(labels: set[str], entry: str) -> str | None:
    found = re.search("|".join(map(re.escape, sorted(labels, key=len, reverse=True))), entry.casefold())
    return found and found[0]
