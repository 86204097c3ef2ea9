"""How an item is put to the model. Left alone, it answers a lone item at far greater length than one of a list."""

from typing import NamedTuple

from skelter.graph.planners.lists import gate, wording
from skelter.graph.planners.lists.parsing import ItemList
from skelter.graph.prompts import is_english


class Style(NamedTuple):
    opening: str = ""  # with which the answer is begun for the model. The reader does not see it
    addition: str = ""  # to the instruction
    one_paragraph: bool = False  # what follows it would be a comment on the answer


_IN_ANY_LANGUAGE = {
    "label": Style("Label:", one_paragraph=True),
    "translate": Style("Translation:", one_paragraph=True),
    "extract": Style("Answer:", one_paragraph=True),
}


def style_for(found: ItemList, kind: str) -> Style:
    if wording.ASKS_FOR_MORE.search(gate.instruction_of(found)):
        return Style()
    if kind in _IN_ANY_LANGUAGE:
        return _IN_ANY_LANGUAGE[kind]
    if not is_english(found.with_items(found.items[:1])):
        return Style()
    if kind == "answer" and gate.has_passage(found):
        return Style("Answer:", "\n(Answer in one short sentence.)")
    return {"answer": Style("Answer:"), "solve": Style(addition=" Keep the working short.")}.get(kind, Style())
