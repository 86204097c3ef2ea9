"""Which parts of a document bear on a question."""

import re
from collections import Counter
from collections.abc import Sequence
from math import exp, log

from skelter.core.types import Logprob
from skelter.graph.words import words_of

ALTERNATIVES = 10  # likeliest tokens, among which to look for yes and no

_MARGIN = 1.5  # of log odds. A model leans to yes or to no, so a part is judged against the best one
_UNLISTED = 1e-4  # the probability of a token that is not among the alternatives
_LONGEST_INSTRUCTION = 200  # characters, at the start of a text
_WORD_WEIGHT = 0.5  # words in a question are not independent evidence
_STEM = 5  # letters
_PARAGRAPHS = re.compile(r"\n\s*\n")
_OPENING = 30  # characters, as in "Please summarise this:" before a text that happens to end with a question
_ASKS = re.compile(r"[?\uff1f\u061f]|^\W*(who|what|when|where|which|why|how|find|tell me)\b", re.IGNORECASE)
_OF_THE_WHOLE = re.compile(
    r"summari[sz]|\ba (\w+ )?summary|overview|overall|tl;?dr"
    r"|\b(main|key) (point|idea|theme|topic|argument)|\bthemes\b|\bevery\b"
    r"|\b(this|it|text|document|article|book|file|report|paper) about\?"
    r"|\b(list|are|find) all\b|how (many times|often)|zusammenfass|\br[eé]sum|riassum|резюм|总结|概括|要約|요약",
    re.IGNORECASE,
)


def question_in(head: str, tail: str) -> str | None:
    """The question, if a part can answer it alone. Any other request, such as for a summary, needs every part."""
    first, last = _PARAGRAPHS.split(head.strip())[0], _PARAGRAPHS.split(tail.strip())[-1]
    told = [last, first] if len(first) <= _LONGEST_INSTRUCTION else [last]
    question = next((each for each in told if _ASKS.search(each)), None)
    return None if not question or _OF_THE_WHOLE.search(f"{first[:_OPENING]}\n{question}") else question


def check(question: str) -> str:
    """What to ask after a part."""
    return f"Question: {question}\n\nDoes the text above contain the answer to this question? Reply yes or no."


def relevant(question: str, parts: Sequence[str], replies: Sequence[Sequence[Logprob]]) -> list[int]:
    """Of the parts, given the alternatives for the first token of each one's reply.

    A small model's yes says little, so the question's rare words count as evidence too. Both are log odds.
    """
    odds = [
        log(_probability(b"yes", reply) / _probability(b"no", reply)) + _WORD_WEIGHT * overlap
        for reply, overlap in zip(replies, _overlaps(question, parts), strict=True)
    ]
    least = max(odds) - _MARGIN
    return [index for index, each in enumerate(odds) if each >= least]


def _overlaps(question: str, parts: Sequence[str]) -> list[float]:
    """For each part's best paragraph, the sum of the inverse document frequencies of the question's words in it."""
    asked = _stems(question)
    shared = [[asked & _stems(paragraph) for paragraph in _PARAGRAPHS.split(part.strip())] for part in parts]
    paragraphs = [paragraph for part in shared for paragraph in part]
    counts = Counter(stem for paragraph in paragraphs for stem in paragraph)
    return [max(sum(log(len(paragraphs) / counts[stem]) for stem in each) for each in part) for part in shared]


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in words_of(text)}


def _probability(word: bytes, alternatives: Sequence[Logprob]) -> float:
    return _UNLISTED + sum(exp(each.logprob) for each in alternatives if each.token.strip().lower() == word)
