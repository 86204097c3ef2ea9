"""Runs a small model over the nodes of draft trees. To expand a node is to run the model on it and add children."""

from dataclasses import dataclass, field

import numpy as np

from skelter.core.arrays import Ints
from skelter.engine.batch import MAX_BATCH_TOKENS, ScheduledChunk
from skelter.engine.drafting.draft_view import DraftView, SharedTokens
from skelter.engine.drafting.translation import TranslatedTokens, Translator
from skelter.engine.drafting.vocabulary import Spelling
from skelter.engine.model_runner import ModelRunner
from skelter.engine.sequence import Sequence
from skelter.spec.growth import expected_children
from skelter.spec.profile import DraftFit
from skelter.spec.tree import ROOT, Tree

_MAX_TREE = 48  # tokens that the model computes for one draft
_FREE_CATCH_UP = 8  # the model may be this many tokens behind: they are computed in the same pass as the root
_MAX_CATCH_UP = 4 * MAX_BATCH_TOKENS  # tokens in one step, so that other streams do not stall


@dataclass(slots=True)
class DraftState:
    """A sequence's draft, while it is being made."""

    sequence: Sequence
    tree: Tree
    may_grow: bool = False
    expanded: set[int] = field(default_factory=set)
    # In the draft model's tokens: the text so far, and the tree that it has computed after that, each node by its path.
    context: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    computed: dict[Spelling, int] = field(default_factory=dict)

    def expected_children(self, fit: DraftFit) -> list[tuple[float, int]]:
        if not self.may_grow:
            return []
        agreement = fit.agreement * self.sequence.acceptance.trust
        return expected_children(self.tree, self.expanded, agreement, self.sequence.max_draft)

    def to_expand(self, nodes: set[int]) -> list[int]:
        """Those of these nodes and their ancestors that are not expanded yet, parents first.

        An ancestor that the model has guessed past already, within one of its own tokens, has nothing to gain.
        """
        tree, found = self.tree, set(nodes)
        for node in nodes:
            while node != ROOT and (parent := tree.parents[node]) not in self.expanded:
                if tree.sources[node] != "model":
                    found.add(parent)
                node = parent
        return sorted(found)[: _MAX_TREE - len(self.computed)]


Pass = list[tuple[DraftState, list[int]]]  # the nodes of each draft to expand in one forward pass


class DraftModel:
    def __init__(
        self, runner: ModelRunner, fit: DraftFit, vocabulary: int, translator: Translator | None = None
    ) -> None:
        """A model whose tokenizer is not the large model's needs a `translator`."""
        self.runner, self.fit, self.translator = runner, fit, translator
        self._vocabulary = min(vocabulary, runner.dims.vocabulary)  # two models may pad one vocabulary differently
        self._views: dict[Sequence, DraftView] = {}

    def begin(self, draft: DraftState) -> None:
        """Give a new draft its context, and let it grow if that fits."""
        sequence = draft.sequence
        if sequence not in self._views:
            self._views[sequence] = (
                TranslatedTokens(sequence, self.fit, self.translator)
                if self.translator
                else SharedTokens(sequence, self.fit, self._vocabulary)
            )
        draft.context = self._views[sequence].context()
        draft.may_grow = 0 < len(draft.context) <= self.runner.max_length - _MAX_TREE

    def catch_up(self, draft: DraftState, saving: float) -> bool:
        """Prefill a draft's context, once the savings that were missed without this model add up to that cost.

        So an edit that is all copying never pays for a second prefill. Returns whether the model can draft now.
        """
        sequence, context, cache = draft.sequence, draft.context, self.runner.cache
        table, salt = sequence.draft_page_table, sequence.request.cache_salt
        computed = table.computed if table else cache.longest_prefix(context, salt)[0]
        sequence.draft_credit += saving
        if self._prefill_seconds(len(context) - computed) > sequence.draft_credit:
            return False
        table = sequence.draft_page_table = table or cache.open(context, len(context), salt)
        if not table or not cache.reserve(table, len(context) + _MAX_TREE):
            return False
        table.tokens = context
        end = min(len(context) - 1, table.computed + _MAX_CATCH_UP)
        sequence.draft_credit -= self._prefill_seconds(end - table.computed)
        while end - table.computed > _FREE_CATCH_UP:
            tokens = context[table.computed : min(end, table.computed + MAX_BATCH_TOKENS)].tolist()
            self.runner.forward([ScheduledChunk(tokens, table.computed, table.pages)])
            table.computed += len(tokens)
        return end == len(context) - 1

    def expand(self, wanted: Pass) -> None:
        """One forward pass. What does not fit in it is left for the next."""
        taken, chunks, room = [], [], MAX_BATCH_TOKENS
        for draft, nodes in wanted:
            spellings, new = self._plan(draft, nodes)
            if len(new) + _FREE_CATCH_UP * (ROOT in nodes) < room:
                draft.expanded.update(nodes)
                if new:
                    taken.append((draft, spellings, new))
                    chunks.append(self._chunk(draft, new))
                    room -= len(chunks[-1].tokens)
        for (draft, spellings, new), logits in zip(taken, self.runner.forward(chunks) if chunks else [], strict=True):
            assert draft.sequence.draft_page_table
            draft.sequence.draft_page_table.computed = len(draft.context)
            rows = dict(zip(new, logits, strict=True))
            for node, spelling in spellings.items():
                if spelling in rows:
                    self._views[draft.sequence].add_children(draft.tree, node, rows)

    def pass_seconds(self, work: Pass) -> float:
        batch_tokens = sum(len(nodes) for _, nodes in work)
        context_tokens = sum(len(draft.context) for draft, _ in work)
        return self.runner.cost.seconds(batch_tokens) + self.runner.cost.attention_time(context_tokens)

    def forget(self, sequence: Sequence) -> None:
        self._views.pop(sequence, None)
        if sequence.draft_page_table:
            self.runner.cache.close(sequence.draft_page_table)
            sequence.draft_page_table = None

    def _plan(self, draft: DraftState, nodes: list[int]) -> tuple[dict[int, Spelling], list[Spelling]]:
        """Each node's path in the model's tokens, and the paths whose last token must be computed, parents first.

        The empty path stands for the last token of the context.
        """
        view, table = self._views[draft.sequence], draft.sequence.draft_page_table
        assert table
        spellings = {node: view.spell(draft.tree.path(node)) for node in nodes}
        prefixes = dict.fromkeys(each[:end] for each in spellings.values() for end in range(1, len(each) + 1))
        new = [path for path in prefixes if path not in draft.computed][: _MAX_TREE - len(draft.computed)]
        return spellings, [(), *new] if table.computed < len(draft.context) else new

    def _chunk(self, draft: DraftState, new: list[Spelling]) -> ScheduledChunk:
        """Also records the paths as computed."""
        sequence, computed, table = draft.sequence, draft.computed, draft.sequence.draft_page_table
        assert table
        start, tokens = table.computed + len(computed), draft.context[table.computed :].tolist()
        for path in filter(None, new):
            computed[path] = len(computed)
            tokens.append(path[-1])
        parents = [computed.get(path[:-1], ROOT) for path in computed]
        temperature = self._views[sequence].temperature
        return ScheduledChunk(tokens, start, table.pages, len(new), parents, temperature, sequence.sampler.seed)

    def _prefill_seconds(self, tokens: int) -> float:
        return 0.0 if tokens <= _FREE_CATCH_UP + 1 else self.runner.cost.seconds(tokens)
