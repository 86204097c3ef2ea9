"""The one place that chooses a planner."""

from dataclasses import replace

from skelter.core.types import InvalidRequest, Request
from skelter.graph.dag import invalid_graph
from skelter.graph.execution import Execution
from skelter.graph.planners.base import Planner, PlanOptions
from skelter.graph.planners.caller_graph import CallerGraphPlanner
from skelter.graph.planners.direct import DirectPlanner, probe_pass
from skelter.graph.planners.document.planner import DocumentPlanner
from skelter.graph.planners.lists.parsing import find_list
from skelter.graph.planners.lists.planner import consider_list
from skelter.graph.planners.outline.planner import OutlinePlanner


async def choose_planner(request: Request, options: PlanOptions, execution: Execution) -> Planner:
    """Raises InvalidRequest."""
    if options.nodes:
        if field := _field_for_whole_text(request):
            raise invalid_graph(f"skelter.graph cannot be used with {field}.")
        return CallerGraphPlanner(request, options, execution)
    try:
        return await _for_a_prompt_that_fits(request, options, execution)
    except InvalidRequest as error:
        if options.mode != "graph" or error.code != "context_length_exceeded":
            raise
        return DocumentPlanner(request, options, execution, too_long=error)


async def _for_a_prompt_that_fits(request: Request, options: PlanOptions, execution: Execution) -> Planner:
    """Under `graph`, a probe pass raises here if the prompt is too long. It leaves the prompt in the cache."""
    reason, last = why_direct(request, options), request.messages[-1:]
    if not reason and last[0]["role"] == "user" and (found := find_list(last[0]["content"])):
        decision = await consider_list(request, options, execution, found)
        if isinstance(decision, Planner):
            return decision
        reason = decision
    if options.mode == "graph" and request.messages:
        # An outline's points cannot think, and can reuse only a prefix with thinking off.
        probe = await probe_pass(execution.models, request if reason else replace(request, thinking=False))
        if not reason:
            return OutlinePlanner(request, options, execution, probe)
    return DirectPlanner(request, options, execution, reason or "it has no list of separate items")


def why_direct(request: Request, options: PlanOptions) -> str | None:
    """Why the answer must be one model's own text, from its first token to its last."""
    if options.named_model:
        return f"the request asked for the {options.named_model} model"
    if not request.messages:
        return "the request has a text to continue"
    if request.thinking:
        return "the request has enable_thinking"
    if field := _field_for_whole_text(request):
        return f"the request has {field}"
    if options.mode == "auto" and (request.sampling.adjusts_logits or options.choices > 1):
        return "the request has penalties, or several choices"
    return None


def _field_for_whole_text(request: Request) -> str | None:
    """A field that must hold for every token. Headings and separators, which no model generates, would break it."""
    fields = {
        "tools": request.tools,
        "response_format": request.schema,
        "logprobs": request.logprobs is not None,
        "logit_bias": request.sampling.logit_bias,
        "ignore_eos": request.sampling.ignore_eos,
    }
    return next((name for name, value in fields.items() if value), None)
