"""Makes a whole profile: for drafting, then the probes, then the pair."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from skelter.calibration.drafting import drafting_profile, record_chat
from skelter.calibration.pair import fit_pair, try_points, try_whole
from skelter.calibration.probes import Outlined, Splitting, fit_probes
from skelter.calibration.replay import Transcript
from skelter.core.types import InvalidRequest, Message, Request
from skelter.engine.config import EngineConfig
from skelter.engine.loading.loader import load_engine
from skelter.engine.loading.names import base_name
from skelter.measure.workload import BenchError, Conversation, read_lines
from skelter.spec.profile import Profile, short_name

EXAMPLES = Path(__file__).with_name("examples")
DEFAULT_REQUESTS = Path(__file__).parents[1] / "bench" / "examples" / "requests.jsonl"

Report = Callable[[str], None]


def make_profile(
    large: EngineConfig, small: EngineConfig | None, conversations: Sequence[Conversation], limit: int, report: Report
) -> Profile:
    conversations = conversations[:limit]
    profile = _fit_drafting(large, conversations)
    report(f"Layer {profile.state_layer} and {len(profile.induction_heads)} induction heads.")

    engine = load_engine(replace(large, profile=profile))  # which now keeps the states of the best layer
    outlined, pairs = list(read_lines(EXAMPLES / "outlines.jsonl", Outlined).values()), {}
    probes = fit_probes(engine, [*read_lines(EXAMPLES / "splitting.jsonl", Splitting).values(), *outlined], report)
    if small:
        other = load_engine(small)
        try:
            points = [trial for each in outlined[:limit] for trial in try_points(engine, other, _chat(each.question))]
            wholes = [try_whole(engine, other, each.chat, each.max_tokens) for each in conversations]
        except InvalidRequest as error:
            points = []
            report(f"The small model is left uncalibrated: {error}")
        if points:
            pairs[short_name(base_name(small.model))] = fit_pair(points, wholes, report)
    return profile.model_copy(update={"probes": probes, "pairs": pairs})


def _fit_drafting(config: EngineConfig, conversations: Sequence[Conversation]) -> Profile:
    engine, transcripts = load_engine(config), list[Transcript]()
    for conversation in conversations:
        try:
            template = Request([], max_tokens=conversation.max_tokens)
            transcripts += record_chat(engine, conversation.chat, conversation.turns[1:], template)
        except InvalidRequest as error:
            raise BenchError(f"Request {conversation.id}: {error}") from None
    return drafting_profile(engine, config, transcripts)


def _chat(text: str) -> list[Message]:
    return [{"role": "user", "content": text}]
