"""Whether a list's items can be answered one by one. Rules refuse the plain cases, and a probe judges the rest."""

from dataclasses import replace
from statistics import fmean

import regex

from skelter.core.types import ProbeScores, Request
from skelter.graph.dag import MAX_GROWN_NODES
from skelter.graph.planners.lists import wording
from skelter.graph.planners.lists.parsing import Item, ItemList
from skelter.graph.prompts import with_content

KINDS = ("label", "translate", "answer", "solve", "extract", "other")  # each has a probe of its name

_THRESHOLD = 0.75  # of the `list` probe. A wrong split spoils the answer, and a missed one does not
_LEAST_KIND = 0.4
_KINDS_OF_TEXT = ("label", "translate", "extract")  # in which an item is only material, whatever it says
_SHOWN_ITEMS = 3  # that the probe sees
_SHOWN_START, _SHOWN_END = 40, 60  # characters of each
_LONGEST_INSTRUCTION = 20_000  # characters
_PASSAGE = 300  # characters. A longer paragraph may be a passage to read, whose words are no instruction


def rule_out(request: Request, found: ItemList) -> str | None:
    """Why the list must be answered as a whole, if that is known without a model."""
    *earlier, _ = request.messages
    standing = [message["content"] for message in earlier if message["role"] in ("system", "user")]
    instruction, mark = instruction_of(found), found.items[0].mark
    if len(found.items) > MAX_GROWN_NODES:
        return f"its list is over the limit of {MAX_GROWN_NODES} items"
    if len(instruction) > _LONGEST_INSTRUCTION:
        return "it has more text around its list than an instruction would"
    if request.prediction:
        return "the request predicts its answer as a whole"
    if not (instruction or standing or has_passage(found)):
        return "its list comes with no instruction"
    told = "\n".join([*standing, instruction])
    if wording.ASKS_FOR_FORM.search(told) or wording.NAMES_FORMAT.search(told + found.before):
        return "it asks for a form that a split answer would not have"
    if wording.RELATES_ITEMS.search(f"{instruction or ' '.join(standing)}\n{mark}"):
        return "its instruction relates the items to each other"
    if _are_sources(found):
        return "its items seem to be the sources for one question"
    if regex.fullmatch(r"\W?[A-Pa-p]\W", mark) and not _says_separate(found):
        return "its letters may mark the options of one question"
    return None


def probe_request(request: Request, found: ItemList) -> Request:
    """The start of a list shows how it is meant. What comes before the list is then cached, whatever is decided."""
    shown = [Item(mark, _ends_of(text)) for mark, text in found.items[:_SHOWN_ITEMS]]
    return replace(request, prompt=with_content(request.messages, -1, found.with_items(shown)))


def _ends_of(text: str) -> str:
    if len(text) <= _SHOWN_START + _SHOWN_END:
        return text
    return f"{text[:_SHOWN_START].rsplit(' ', 1)[0]} ... {text[-_SHOWN_END:].split(' ', 1)[-1]}"


def kind_of(found: ItemList, scores: ProbeScores) -> str:
    """By the probes or, for a model that has none, by the wording."""
    if "list" not in scores:
        instruction = instruction_of(found)
        return next((kind for kind, words in wording.NAMES_KIND.items() if words.search(instruction)), "other")
    return max((kind for kind in KINDS if scores.get(kind, 0) >= _LEAST_KIND), key=scores.__getitem__, default="other")


def doubt(found: ItemList, scores: ProbeScores) -> str | None:
    """Why the items may bear on each other. Where a model has no probes, the wording must say that they do not."""
    if "list" not in scores and not _says_separate(found):
        return "nothing says that its items are separate"
    if scores.get("list", 1.0) < _THRESHOLD:
        return f"its items may bear on each other (gate {scores['list']:.2f})"
    are_text = kind_of(found, scores) in _KINDS_OF_TEXT
    with_passage = has_passage(found)
    if not are_text and any(_leans_on_another(item.text, with_passage) for item in found.items[1:]):
        return "an item seems to refer to another"
    return None


def instruction_of(found: ItemList) -> str:
    told = [paragraph for paragraph in found.before.split("\n") if not _is_passage(paragraph)]
    return "\n".join([*told, found.after]).strip()


def has_passage(found: ItemList) -> bool:
    return any(map(_is_passage, found.before.split("\n")))


def _is_passage(paragraph: str) -> bool:
    is_told = paragraph.endswith((":", "?")) or wording.ADDRESSES_READER.search(paragraph)
    return len(paragraph) > _PASSAGE and not is_told


def _are_sources(found: ItemList) -> bool:
    """As with a document's paragraphs, or numbered search results."""
    instruction = instruction_of(found)
    if _says_separate(found):
        return False
    if wording.ONE_QUESTION.search(instruction) or fmean(len(item.text) for item in found.items) > _PASSAGE:
        return True
    return "?" in instruction and not wording.THESE.search(instruction)


def _says_separate(found: ItemList) -> bool:
    instruction = instruction_of(found)
    are_questions = all(item.text.endswith(("?", "\N{FULLWIDTH QUESTION MARK}")) for item in found.items)
    return are_questions or any(each.search(instruction) for each in (wording.EACH, *wording.NAMES_KIND.values()))


def _leans_on_another(text: str, with_passage: bool) -> bool:
    """A pronoun in a lone sentence does, unless a name or an earlier clause could be what it stands for."""
    if wording.REFERS_TO_ITEM.search(text):
        return True
    pronoun = wording.PRONOUN.search(text) or (None if with_passage else wording.DEMONSTRATIVE.search(text))
    if not pronoun or regex.search(r"[.?!]\s+\S", text):
        return False
    return not regex.search(r",|\s\p{Lu}|^(?:\S+\s+){7}", text[: pronoun.start()])
