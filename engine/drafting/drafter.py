"""Decides a step's drafts: copy, grow the copies with the draft model while that pays, and cut them to the budget."""

from dataclasses import dataclass, replace
from math import inf

from skelter.engine.drafting.draft_model import DraftModel, DraftState, Pass
from skelter.engine.drafting.lookup_drafter import NO_COPY, Copy, LookupDrafter
from skelter.engine.sequence import Sequence
from skelter.spec.budget import Budget, choose_for_batch
from skelter.spec.tree import ROOT, Tree

_MAX_PASSES = 12  # of the draft model, in one step
_LOOKUP_AFTER_GUESS = 0.2  # the path probability that a guessed token needs for a lookup after it


@dataclass(frozen=True, slots=True)
class Draft:
    tree: Tree
    copy: Copy  # as lookup proposed it, before the budget cut it


NO_DRAFT = Draft(Tree(), NO_COPY)


class Drafter:
    def __init__(self, lookup: LookupDrafter, draft_model: DraftModel | None) -> None:
        self.lookup, self.draft_model = lookup, draft_model

    def propose(self, sequences: list[Sequence], budget: Budget) -> dict[Sequence, Draft]:
        copies = {each: self.lookup.propose(each) for each in sequences if each.request.speculation != "off"}
        drafts = [DraftState(sequence, copy.attach(Tree())) for sequence, copy in copies.items()]
        if drafts and self.draft_model:
            budget = self._grow(self.draft_model, drafts, budget)
        chosen, _ = choose_for_batch([draft.tree.path_probs() for draft in drafts], _fixed_sizes(drafts), budget)
        return {
            draft.sequence: Draft(draft.tree.subtree(nodes), copies[draft.sequence])
            for draft, nodes in zip(drafts, chosen, strict=True)
        }

    def forget(self, sequence: Sequence) -> None:
        if self.draft_model:
            self.draft_model.forget(sequence)

    def _grow(self, model: DraftModel, drafts: list[DraftState], budget: Budget) -> Budget:
        """Run the draft model for as long as the tokens that a pass is likely to add are worth its time."""
        for draft in drafts:
            if draft.sequence.request.speculation == "auto":
                model.begin(draft)
        if not any(draft.may_grow for draft in drafts):
            return budget
        for _ in range(_MAX_PASSES):
            work, saving = _next_pass(model, drafts, budget)
            if not work or saving <= 0:
                break
            for draft, _ in work:
                if not draft.expanded:
                    own_saving = _expected_passes(draft.sequence, budget) * saving / len(work)
                    draft.may_grow = model.catch_up(draft, own_saving)
            if work := [(draft, nodes) for draft, nodes in work if draft.may_grow]:
                self._expand(model, work)
                budget = replace(budget, fixed_seconds=budget.fixed_seconds + model.pass_seconds(work))
        return budget

    def _expand(self, model: DraftModel, work: Pass) -> None:
        sizes_before = [len(draft.tree) for draft, _ in work]
        model.expand(work)
        for (draft, _), size in zip(work, sizes_before, strict=True):
            new = draft.tree.path_probs()[size:]
            if new and max(new) > _LOOKUP_AFTER_GUESS:
                self.lookup.continue_after(draft.sequence, draft.tree, size + new.index(max(new)))


def _next_pass(model: DraftModel, drafts: list[DraftState], budget: Budget) -> tuple[Pass, float]:
    """The nodes whose expected children the budget would take, and the seconds that expanding them should save."""
    path_probs, sizes = [draft.tree.path_probs() for draft in drafts], _fixed_sizes(drafts)
    children = [draft.expected_children(model.fit) for draft in drafts]
    with_children = [real + [prob for prob, _ in expected] for real, expected in zip(path_probs, children, strict=True)]
    _, rate_now = choose_for_batch(path_probs, sizes, budget)
    chosen, rate_after = choose_for_batch(with_children, sizes, budget)
    work = []
    for draft, expected, nodes in zip(drafts, children, chosen, strict=True):
        real = len(draft.tree)  # the expected children are numbered after the real nodes
        parents = {expected[node - real][1] for node in nodes if node >= real}
        if to_expand := draft.to_expand(parents):
            work.append((draft, to_expand))
    step_seconds = budget.fixed_seconds + budget.cost.seconds(budget.batch_tokens + sum(map(len, chosen)))
    return work, step_seconds * (rate_after / rate_now - 1) - model.pass_seconds(work)


def _fixed_sizes(drafts: list[DraftState]) -> list[int | None]:
    return [draft.sequence.request.draft_tokens for draft in drafts]


def _expected_passes(sequence: Sequence, budget: Budget) -> float:
    """How many times to count one pass's saving towards the draft model's prefill.

    An answer that gains few tokens a step will need many more passes; in an edit, copying soon takes over again. The
    prior takes an answer for an edit until its steps show otherwise. A large batch has no idle arithmetic for guesses.
    The constants were tuned by replaying recorded answers.
    """
    if sequence.request.grammar and sequence.request.by_line:  # of an outline: no edit, and its prompt is cached
        return inf
    tokens_per_step = (sequence.counts.tokens + 12) / (sequence.counts.steps + 2)
    return 50 / (tokens_per_step * budget.batch_tokens) ** 2


def record_acceptance(sequence: Sequence, draft: Draft, samples: list[tuple[int, int | None]]) -> None:
    """Count a verified draft, and correct the sequence's estimates by it. `samples` is what `verify` yielded."""
    tree, counts, acceptance = draft.tree, sequence.counts, sequence.acceptance
    accepted = [node for _, node in samples if node is not None]
    counts.steps += 1
    counts.drafted += len(tree)
    counts.accepted += len(accepted)
    counts.prediction_drafted += tree.sources.count("prediction")
    counts.prediction_accepted += sum(tree.sources[node] == "prediction" for node in accepted)
    counts.model_drafted += tree.sources.count("model")
    counts.model_accepted += sum(tree.sources[node] == "model" for node in accepted)
    for (token, _), copied, accept_prob in zip(samples, draft.copy.tokens, draft.copy.accept_probs, strict=False):
        acceptance.observe_copy(accept_prob, token == copied)
        if token != copied:
            break
    for parent, (_, node) in zip([ROOT, *accepted], samples, strict=False):
        for child in tree.children(parent).values():
            if tree.sources[child] == "model":
                acceptance.observe_guess(tree.accept_probs[child], child == node)
