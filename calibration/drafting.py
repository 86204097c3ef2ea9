"""Records a model's answers with all that a drafter could have known, and fits the drafting part of a profile."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from skelter.calibration import fitting
from skelter.calibration.replay import Signals, Transcript, scorers
from skelter.calibration.scoring import answer_logits, prefill
from skelter.core.types import Message, Request
from skelter.engine.backends.host import normalise
from skelter.engine.config import EngineConfig
from skelter.engine.engine import Engine
from skelter.engine.loading.names import base_name
from skelter.spec.lookup import candidates, match_lengths
from skelter.spec.profile import CopyFit, Profile, short_name


def record(engine: Engine, request: Request) -> Transcript:
    (sequence,) = engine.generate(request)
    tokens, prompt, dims = sequence.tokens, sequence.counts.prompt, engine.runner.dims
    every_head = np.array(list(np.ndindex(dims.layers, dims.heads)), np.int64)
    states = np.empty((dims.layers, len(tokens), dims.hidden), np.float32)
    transcript = Transcript(tokens, prompt, {}, np.zeros(len(every_head), np.int64))
    for chunk, output in prefill(engine.runner, tokens[:-1], range(dims.layers), first=0):
        end = chunk.start + len(chunk.tokens)
        states[:, chunk.start : end] = normalise(output.states)
        for newest in range(max(prompt, chunk.start + 1), min(end + 1, len(tokens) - 1)):
            known = tokens[: newest + 1]
            positions = candidates(known, known)
            if not len(positions):
                continue
            # The row that produced the newest token is the one that looked at what it copied.
            rows = engine.runner.backend.attention(newest - 1 - chunk.start, np.array(chunk.pages), newest, every_head)
            cosines = np.einsum("lcd,ld->lc", states[:, positions - 1], states[:, newest - 1])
            transcript.signals[newest] = Signals(cosines, rows[:, positions])
            if len(in_prompt := positions[positions < prompt]):
                copied = in_prompt[match_lengths(known, in_prompt, known).argmax()]
                transcript.votes[rows.argmax(axis=1) == copied] += 1
    return transcript


def record_chat(
    engine: Engine, first_messages: list[Message], replies: Sequence[str], template: Request
) -> Iterator[Transcript]:
    """The answer to the first messages, then to each of the user's replies."""
    messages: list[Message] = []
    for new in [first_messages, *([{"role": "user", "content": reply}] for reply in replies)]:
        messages += new
        transcript = record(engine, replace(template, prompt=list(messages)))
        yield transcript
        answer = engine.tokenizer.raw.decode(transcript.tokens[transcript.prompt :].tolist())
        messages.append({"role": "assistant", "content": answer})


def drafting_profile(engine: Engine, config: EngineConfig, transcripts: Sequence[Transcript]) -> Profile:
    dims = engine.runner.dims
    profile = Profile(
        model=base_name(config.model),
        layers=dims.layers,
        heads_per_layer=dims.heads,
        state_layer=fitting.best_layer(transcripts, dims.layers),
        induction_heads=[divmod(head, dims.heads) for head in fitting.induction_heads(transcripts).tolist()],
    )
    fits = scorers(profile).items()
    copies = CopyFit.model_validate(
        {name: fitting.fit_copies(transcripts, score, getattr(profile.copies, name)) for name, score in fits}
    )
    drafts = {}
    # A draft model with another tokenizer cannot score these tokens. Each answer corrects its defaults as it goes.
    if config.draft and (draft := engine.drafter.draft_model) and not draft.translator:
        within_context = (each for each in transcripts if len(each.tokens) <= draft.runner.max_length)
        logits = ((each, answer_logits(draft.runner, each.tokens, each.prompt)) for each in within_context)
        drafts[short_name(base_name(config.draft))] = fitting.fit_draft(logits, profile.state_layer, copies)
    return profile.model_copy(update={"copies": copies, "drafts": drafts})
