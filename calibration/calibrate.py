"""Makes a whole profile: for drafting, then the probes, then lists."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from skelter.calibration.drafting import drafting_profile, record_chat
from skelter.calibration.lists import Report, certify, compare_with_direct, split_lists
from skelter.calibration.local import LocalModels
from skelter.calibration.probes import Listed, Outlined, fit_probes
from skelter.calibration.replay import Transcript
from skelter.core.types import InvalidRequest, Request
from skelter.engine.async_engine import AsyncEngine
from skelter.engine.config import EngineConfig
from skelter.engine.loading.loader import load_engine
from skelter.engine.loading.names import base_name
from skelter.graph.planners.lists.parsing import find_list
from skelter.measure.workload import BenchError, Conversation, read_lines, read_workload
from skelter.routing.load import Size
from skelter.spec.profile import Profile, short_name

EXAMPLES = Path(__file__).with_name("examples")
DEFAULT_REQUESTS = Path(__file__).parents[1] / "bench" / "examples" / "requests.jsonl"


def make_profile(
    large: EngineConfig, small: EngineConfig | None, conversations: Sequence[Conversation], limit: int, report: Report
) -> Profile:
    conversations = conversations[:limit]
    profile = _fit_drafting(large, conversations)
    report(f"Layer {profile.state_layer} and {len(profile.induction_heads)} induction heads.")

    engine = load_engine(replace(large, profile=profile))  # which now keeps the states of the best layer
    examples = [*read_lines(EXAMPLES / "lists.jsonl", Listed).values()]
    probes = fit_probes(engine, [*examples, *read_lines(EXAMPLES / "outlines.jsonl", Outlined).values()], report)
    profile = profile.model_copy(update={"probes": probes})
    if "list" not in probes:
        report("Without a probe for lists, auto answers them directly.")
        return profile
    del engine
    return asyncio.run(fit_lists(replace(large, profile=profile), small, conversations, report))


async def fit_lists(
    large: EngineConfig, small: EngineConfig | None, conversations: Sequence[Conversation], report: Report
) -> Profile:
    """Adds to the large model's profile. A certificate holds for requests like its own, so it takes only the user's."""
    assert large.profile
    engines: dict[Size, AsyncEngine] = {"large": AsyncEngine(load_engine(large))}
    models, certificates = LocalModels(engines), {}
    own = await split_lists(models, conversations)
    built_in = await split_lists(models, read_workload(EXAMPLES / "list_tasks.jsonl"))
    lists = await compare_with_direct(models, [*own, *built_in], report)
    if small and own:
        engines["small"] = AsyncEngine(load_engine(small))
        certificates[short_name(base_name(small.model))] = await certify(models, own, report)
    return large.profile.model_copy(update={"lists": lists, "certificates": certificates})


def _fit_drafting(config: EngineConfig, conversations: Sequence[Conversation]) -> Profile:
    engine, transcripts = load_engine(config), list[Transcript]()
    for conversation in conversations:
        try:
            template = Request([], max_tokens=conversation.max_tokens)
            transcripts += record_chat(engine, conversation.chat, conversation.turns[1:], template)
        except InvalidRequest as error:
            if error.code != "context_length_exceeded" or not find_list(conversation.turns[0]):
                raise BenchError(f"Request {conversation.id}: {error}") from None
    if not transcripts:
        raise BenchError("Every request is past the model's context. Add some shorter ones, to tune drafting on.")
    return drafting_profile(engine, config, transcripts)
