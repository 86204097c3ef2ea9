"""A draft model with another tokenizer. Both models are scripts here, over tokenizers that cut one text differently."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from skelter.engine.backends.base import ModelDims
from skelter.engine.batch import PAGE, slots_of
from skelter.engine.drafting.draft_model import DraftModel
from skelter.engine.drafting.drafter import Drafter
from skelter.engine.drafting.lookup_drafter import LookupDrafter
from skelter.engine.drafting.translation import TranslatedTokens, Translator
from skelter.engine.engine import Engine
from skelter.engine.input_processor import InputProcessor
from skelter.engine.model_runner import ModelRunner
from skelter.engine.sampling.sampler import TopCandidates
from skelter.engine.text.tokenizer import ChatTokenizer
from skelter.spec.profile import DraftFit, Profile
from skelter.spec.tree import ROOT, Tree
from support import FixedCost, chat, make_request

SIZE = 320  # of both models' vocabularies, which leaves some padding
PAGES = 16


def tokenizer(words, turn):
    """It has a token for each of these words, and for each byte."""
    raw = Tokenizer(models.BPE())
    raw.pre_tokenizer, raw.decoder = pre_tokenizers.ByteLevel(False, use_regex=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    raw.train_from_iterator(words, trainers.BpeTrainer(special_tokens=[turn], initial_alphabet=alphabet))
    template = "{% for message in messages %}{{ message.content }}" + turn + "{% endfor %}"
    return ChatTokenizer(PreTrainedTokenizerFast(tokenizer_object=raw, chat_template=template))


LARGE = tokenizer([" exer", "cise", " daily", ".\n", "12", "é"], "<|large|>")
SMALL = tokenizer([" exercise", " daily", " now", "語"], "<|small|>")
TRANSLATOR = Translator(LARGE, SIZE, SMALL, SIZE)
PIECES = [" exercise", " daily", " now", ".", "\n", "12", "1", "é", "語", "🙂", " ", "x"]


def row(tokens):
    """Logits that favour these tokens equally."""
    logits = np.full(SIZE, -20, np.float32)
    logits[tokens] = 0
    return logits


def listed(logits):
    """As a GPU sends a row."""
    best = np.argsort(-logits, kind="stable")[:8]
    fields = np.array([best, logits[best], np.zeros(8), np.zeros(8)], np.float32)
    return TopCandidates(fields, lambda: pytest.fail("a whole row was fetched"))


class Script:
    """A backend that writes one text. It reads its context from its pages, so that a wrong slot misleads it."""

    timed_batch_sizes = (1, 8)

    def __init__(self, vocabulary, text, wrap):
        self._vocabulary, self._text, self._wrap = vocabulary, text, wrap
        self._slots = np.zeros(PAGES * PAGE, np.int64)

    def step(self, batch):
        self._slots[batch.slots] = batch.tokens
        return [self._wrap(self._next(batch, index)) for index in batch.output_rows]

    def _next(self, batch, index):
        pages = batch.pages[np.searchsorted(batch.bounds, index, side="right") - 1]
        slot = batch.logical_slots[index]
        visible = np.setdiff1d(np.arange(slot + 1), slot - np.flatnonzero(batch.tree_mask[index]))
        seen = self._vocabulary.decode(self._slots[slots_of(pages, visible)].tolist())
        rest = self._text.removeprefix(seen) if self._text.startswith(seen) else b""
        return row(self._vocabulary.encode(rest or b"?")[0])

    def copy(self, source, target, count):
        self._slots[target : target + count] = self._slots[source : source + count]

    def states(self, slots):
        return np.zeros((len(slots), 1), np.float32)

    def cosines(self, *_):
        return None

    attention = cosines


def scripted_engine(text, wrap=np.asarray):
    dims = ModelDims(3, 1, 1, 1, 1, SIZE, context=PAGES * PAGE, parameters=1)
    large = ModelRunner(Script(TRANSLATOR.large, text.encode(), np.asarray), dims, PAGES, 0)
    small = ModelRunner(Script(TRANSLATOR.draft, text.encode(), wrap), dims, PAGES, 0)
    large.cost, small.cost = FixedCost(1.0, 0.02), FixedCost(0.001, 0.00001)
    drafter = Drafter(LookupDrafter(large, Profile.guess("", 3, 1)), DraftModel(small, DraftFit(), SIZE, TRANSLATOR))
    return Engine(large, drafter, InputProcessor(LARGE, SIZE, large.max_length, (), {}), None)


def expanded(written, guesses, tree=None, node=ROOT, **options):
    """Each path's text and probability, once a node is expanded. `guesses` has the next draft tokens after a text."""
    request = make_request(chat("Hi"), assistant_prefix=written, **{"temperature": 0} | options)
    sequence, tree = InputProcessor(LARGE, SIZE, 99, (), {}).prepare(request), tree or Tree()
    view = TranslatedTokens(sequence, DraftFit(sharpness=1), TRANSLATOR)
    context = view.context().tolist()
    spelling, rows = view.spell(tree.path(node)), {}
    for path in (spelling[:-1], spelling):
        seen = TRANSLATOR.draft.decode([*context, *path]).decode().removeprefix("Hi")
        rows[path] = row([token for text in guesses.get(seen, ["?"]) for token in SMALL.encode(text)])
    view.add_children(tree, node, rows)
    paths = (tuple(LARGE.raw.decode([token]) for token in tree.path(each)) for each in range(len(tree)))
    return {path: round(prob, 2) for path, prob in zip(paths, tree.path_probs(), strict=True) if prob > 0.01}


def test_a_guess_of_several_tokens_becomes_a_chain():
    assert expanded("x", {"x": [" exercise", " daily"]}) == {(" daily",): 0.5, (" exer",): 0.5, (" exer", "cise"): 0.47}


def test_a_text_that_ends_within_a_draft_token_is_completed():
    assert expanded("x ", {"x": [" now"]}) == {("n",): 1, ("n", "o"): 0.95, ("n", "o", "w"): 0.9}


def test_a_guess_that_joins_the_token_before_it_becomes_that_tokens_sibling():
    tree = Tree()
    node = tree.add(ROOT, *LARGE.encode("."), 0.8, "model")
    assert expanded("x", {"x.": ["\n", " daily"]}, tree, node) == {(".",): 0.4, (".\n",): 0.4, (".", " daily"): 0.4}


def test_a_node_that_gave_all_its_probability_away_can_still_be_weighed():
    tree = Tree()
    expanded("x", {"x.": ["\n"]}, tree, tree.add(ROOT, *LARGE.encode("."), 1.0, "model"))
    assert tree.accept_probs == [0, 1]
    assert (" daily",) in expanded("x", {"x": [".", " daily"]}, tree)


def test_no_chain_is_longer_than_the_answer_may_be():
    assert expanded("x", {"x": [" now"]}, max_tokens=3) == {(" ",): 1, (" ", "n"): 0.95}


def test_the_newest_token_is_final_so_guesses_that_would_join_it_are_ruled_out():
    assert expanded("x.", {"x.": ["\n", " daily"]}) == {(" daily",): 1}


def test_the_start_of_a_copied_token_supports_the_copy():
    tree = Tree()
    tree.add(ROOT, *LARGE.encode(".\n"), 0.5, "context")
    assert expanded("x", {"x": ["."]}, tree) == {(".\n",): 1}


def test_guesses_follow_the_noise_that_the_large_model_will_sample_with():
    for seed in range(12):
        paths = expanded("x", {"x": ["x", " daily"]}, temperature=1, seed=seed)
        request = make_request([0], temperature=1, seed=seed)
        sampler = InputProcessor(LARGE, SIZE, 99, (), {}).prepare(request).sampler
        sample = sampler.sample(row(LARGE.encode("x daily")), position=0)
        assert max(paths, key=paths.get) == (LARGE.raw.decode([sample]),)


def test_the_draft_model_reads_a_chat_in_its_own_template():
    sequence = InputProcessor(LARGE, SIZE, 99, (), {}).prepare(make_request(chat("Hi")))
    assert SMALL.raw.decode(TRANSLATOR.prompt(sequence)[0], skip_special_tokens=False) == "Hi<|small|>"


@given(st.lists(st.sampled_from(PIECES), max_size=20), st.data())
def test_the_context_only_grows_and_with_a_spelling_it_is_the_whole_text(pieces, data):
    tokens, context = LARGE.encode("Hi" + "".join(pieces)), []
    sequence = SimpleNamespace(request=make_request([0]), counts=SimpleNamespace(prompt=1), tokens=np.array(tokens[:1]))
    view, length = TranslatedTokens(sequence, DraftFit(), TRANSLATOR), 1
    while length < len(tokens):
        length = data.draw(st.integers(length + 1, len(tokens)))
        sequence.tokens, sequence.length = np.array(tokens[:length]), length
        before, context = context, view.context().tolist()
        assert context[: len(before)] == before
        assert SMALL.raw.decode([*context, *view.spell(tokens[length:])]) == "Hi" + "".join(pieces)


@pytest.mark.parametrize("wrap", [np.asarray, listed])
def test_a_draft_model_that_knows_the_text_gets_most_of_it_accepted(wrap):
    answer = "Do exercise daily.\nA 123 語 now, é🙂!"
    request = make_request(chat("Hi"), temperature=0, max_tokens=len(LARGE.encode(answer)))
    (sequence,) = scripted_engine(f"Hi{answer}", wrap).generate(request)
    assert LARGE.raw.decode(sequence.output) == answer
    assert sequence.counts.model_accepted > 0.7 * sequence.generated


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(PIECES), min_size=10, max_size=40), st.lists(st.integers(1, 60), min_size=1, max_size=4)
)
def test_any_batch_writes_the_large_models_text_and_frees_every_page(pieces, limits):
    engine = scripted_engine("Hi" + "".join(pieces))
    requests = [make_request(chat("Hi"), temperature=0, max_tokens=limit) for limit in limits]
    (plain,) = engine.generate(make_request(chat("Hi"), temperature=0, max_tokens=max(limits), speculation="off"))
    assert [each.output for each in engine.generate(*requests)] == [plain.output[:limit] for limit in limits]
    cache = engine.drafter.draft_model.runner.cache
    cache.check()
    assert cache.in_use == 0
