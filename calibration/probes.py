"""Fits the probes that the planners read, on model-written and model-labelled examples."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from pydantic import BaseModel

from skelter.calibration.fitting import RELIABLE, fit_probe
from skelter.core.arrays import Floats
from skelter.core.types import InvalidRequest, Message, Request
from skelter.engine.engine import Engine
from skelter.graph.planners.lists.gate import KINDS, probe_request
from skelter.graph.planners.lists.parsing import find_list
from skelter.graph.planners.outline.skeleton import ask_for_headings
from skelter.spec.lookup import common_length
from skelter.spec.profile import Probe


class Listed(BaseModel):
    text: str
    kind: str | None  # None if its items must not be split


class Outlined(BaseModel):
    question: str
    verdict: bool
    headings: list[str]
    dependent: list[int]  # counted from 1


def _states(engine: Engine, messages: list[Message], prefixes: Sequence[str] = ("",)) -> Floats:
    """The hidden state at the end of each assistant prefix. The last prefix must begin with each of the others."""
    (sequence,) = engine.generate(Request(messages, assistant_prefix=prefixes[-1], probe_only=True))
    ends = [common_length(np.array(engine.tokenizer.encode_chat(messages, each)), sequence.tokens) for each in prefixes]
    return engine.runner.states(sequence.page_table, np.array(ends) - 1)


def _examples(engine: Engine, example: Listed | Outlined) -> Iterator[tuple[str, Floats, bool]]:
    if isinstance(example, Listed):
        if found := find_list(example.text):
            (state,) = _states(
                engine, probe_request(Request([{"role": "user", "content": example.text}]), found).messages
            )
            yield "list", state, example.kind is not None
            yield from ((kind, state, kind == example.kind) for kind in KINDS if example.kind)
        return
    chat = [{"role": "user", "content": example.question}]
    yield "verdict", _states(engine, chat)[0], example.verdict
    lines = [f"{number}. **{title}**" for number, title in enumerate(example.headings, 1)]
    prefixes = ["\n".join(lines[:end]) for end in range(1, len(lines) + 1)]
    for number, state in enumerate(_states(engine, ask_for_headings(chat), [*prefixes, prefixes[-1] + "\n"])[:-1], 1):
        yield "builds", state, number in example.dependent


def fit_probes(
    engine: Engine, examples: Sequence[Listed | Outlined], report: Callable[[str], None]
) -> dict[Any, Probe]:
    """Only probes that are reliable on examples that they were not fitted on are returned."""
    found: dict[str, list[tuple[Floats, bool]]] = {}
    for example in examples:
        with suppress(InvalidRequest):  # it may be past the model's context
            for name, state, label in _examples(engine, example):
                found.setdefault(name, []).append((state, label))
    probes = {}
    for name, pairs in found.items():
        states, labels = map(np.array, zip(*pairs, strict=True))
        # The kinds' probes are compared with each other, so to drop one would give its lists to another.
        probe, accuracy = fit_probe(states, labels, 0.0 if name in KINDS else RELIABLE)
        report(f"Probe {name}: right on {accuracy:.0%} of {len(pairs)} examples, {'kept' if probe else 'dropped'}.")
        if probe:
            probes[name] = probe
    return probes
