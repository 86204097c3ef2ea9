"""Decides a step's drafts: copy, grow the copies with the draft model while that pays, and cut them to the budget."""

from collections import defaultdict
from dataclasses import dataclass, replace

from skelter.engine.copying import Copier, Copy
from skelter.engine.draft_model import DraftModel, Growing
from skelter.engine.sequence import Sequence
from skelter.spec.budget import Budget, choose
from skelter.spec.growth import hopes
from skelter.spec.tree import ROOT, Tree

_MOST_PASSES = 12
_WORTH_RESUMING = 0.2


@dataclass(frozen=True, slots=True)
class Draft:
    tree: Tree
    copy: Copy  # as lookup proposed it, whether or not it made the cut


NO_DRAFT = Draft(Tree(), Copy([], []))


class Drafter:
    def __init__(self, copier: Copier, model: DraftModel | None) -> None:
        self.copier, self.model = copier, model

    def propose(self, sequences: list[Sequence], budget: Budget) -> dict[Sequence, Draft]:
        copies = {each: self.copier.propose(each) for each in sequences if each.request.speculation != "off"}
        drafts = [Growing(sequence, copy.attach(Tree())) for sequence, copy in copies.items()]
        if drafts and self.model:
            budget = self._grow(self.model, drafts, budget)
        chosen, _ = _share(drafts, [draft.tree.chances() for draft in drafts], budget)
        return {
            draft.sequence: Draft(draft.tree.subtree(nodes), copies[draft.sequence])
            for draft, nodes in zip(drafts, chosen, strict=True)
        }

    def _grow(self, model: DraftModel, drafts: list[Growing], budget: Budget) -> Budget:
        """Run the draft model for as long as the tokens that a pass is likely to add are worth its time."""
        able = {each.sequence for each in drafts if each.sequence.request.speculation == "auto"}
        able = set(filter(model.fits, able))
        for _ in range(_MOST_PASSES if able else 0):
            chances = [draft.tree.chances() for draft in drafts]
            _, rate = _share(drafts, chances, budget)
            hoped = [
                hopes(each.tree, each.expanded, model.fit.agreement * each.sequence.habits.trust, each.sequence.room)
                if each.sequence in able
                else []
                for each in drafts
            ]
            with_hopes = [real + [chance for chance, _ in hope] for real, hope in zip(chances, hoped, strict=True)]
            chosen, hoped_rate = _share(drafts, with_hopes, budget)
            work = []
            for draft, hope, nodes in zip(drafts, hoped, chosen, strict=True):
                known = len(draft.tree)
                if unseen := draft.unseen({hope[node - known][1] for node in nodes if node >= known}):
                    work.append((draft, unseen))
            step = budget.seconds + budget.cost.seconds(budget.rows + sum(map(len, chosen)))
            saving = step * (hoped_rate / rate - 1) - _pass_seconds(model, work)
            if not work or saving <= 0:
                break
            for draft, _ in work:
                if not draft.expanded and not model.catch_up(
                    draft.sequence, _foresight(draft.sequence) * saving / len(work)
                ):
                    able.remove(draft.sequence)
            if work := [(draft, nodes) for draft, nodes in work if draft.sequence in able]:
                sizes = [len(draft.tree) for draft, _ in work]
                model.expand(work)
                for (draft, _), size in zip(work, sizes, strict=True):
                    new = draft.tree.chances()[size:]
                    if new and max(new) > _WORTH_RESUMING:
                        self.copier.resume(draft.sequence, draft.tree, size + new.index(max(new)))
                budget = replace(budget, seconds=budget.seconds + _pass_seconds(model, work))
        return budget


def _foresight(sequence: Sequence) -> float:
    """How many times over to count one pass's saving towards catching up.

    More passes and more such steps follow in an answer that advances slowly; in an edit, copying soon takes over again.
    An answer is taken for an edit until it shows otherwise.
    """
    tokens_per_step = (sequence.counts.tokens + 12) / (sequence.counts.steps + 2)
    return 50 / tokens_per_step**2


def _pass_seconds(model: DraftModel, work: list[tuple[Growing, list[int]]]) -> float:
    cost = model.model.cost
    context = sum(draft.sequence.length for draft, _ in work)
    return cost.seconds(sum(len(nodes) for _, nodes in work)) + cost.reading(context)


def _share(drafts: list[Growing], chances: list[list[float]], budget: Budget) -> tuple[list[list[int]], float]:
    """Each draft's nodes to verify, and the rate to expect. Drafts of a fixed size are served first."""
    chosen: dict[int, list[int]] = defaultdict(list)
    owners: list[tuple[int, int]] = []
    free: list[float] = []
    for index, (draft, values) in enumerate(zip(drafts, chances, strict=True)):
        if (size := draft.sequence.request.draft_tokens) is None:
            owners += [(index, node) for node in range(len(values))]
            free += values
            continue
        nodes = chosen[index] = sorted(range(len(values)), key=lambda node: -values[node])[: min(size, budget.room)]
        gain = sum(values[node] for node in nodes)
        budget = replace(
            budget, rows=budget.rows + len(nodes), tokens=budget.tokens + gain, room=budget.room - len(nodes)
        )
    picks, rate = choose(free, budget)
    for pick in picks:
        chosen[owners[pick][0]].append(owners[pick][1])
    return [chosen[index] for index in range(len(drafts))], rate


def learn(sequence: Sequence, draft: Draft, samples: list[tuple[int, int | None]]) -> None:
    """Count a verified draft, and correct the sequence's estimates by it."""
    tree, counts, habits = draft.tree, sequence.counts, sequence.habits
    accepted = [node for _, node in samples if node is not None]
    counts.steps += 1
    counts.drafted += len(tree)
    counts.accepted += len(accepted)
    counts.prediction_drafted += tree.sources.count("prediction")
    counts.prediction_accepted += sum(tree.sources[node] == "prediction" for node in accepted)
    for (token, _), copied, odds in zip(samples, draft.copy.tokens, draft.copy.odds, strict=False):
        habits.saw_copy(odds, token == copied)
        if token != copied:
            break
    for parent, (_, node) in zip([ROOT, *accepted], samples, strict=False):
        for child in tree.children(parent).values():
            if tree.sources[child] == "model":
                habits.saw_guess(tree.odds[child], child == node)
