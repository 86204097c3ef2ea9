"""What `/metrics` reports. Every label's value is ours, and none a user's."""

from collections.abc import Mapping, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from skelter.deployments.choice import Choice
from skelter.routing.load import Size

_SECONDS = [factor * 10.0**power for power in range(-3, 3) for factor in (1, 2, 5)]


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(name, about, labels, "skelter", registry=registry)

        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(name, about, labels, "skelter", registry=registry)

        def histogram(name: str, about: str) -> Histogram:
            return Histogram(name, about, ["route"], "skelter", registry=registry, buckets=_SECONDS)

        self.requests = counter("requests", "Requests that have ended. 499 is a hang-up", "status")
        self._first = histogram("time_to_first_token_seconds", "From a request's arrival to its first text")
        self._each = histogram("time_per_output_token_seconds", "After the first text, the mean for a request")
        self._nodes = counter("nodes", "Nodes of finished answers. A direct answer is one", "route", "model")
        self._prompt = counter("prompt_tokens", "Tokens in the prompts of jobs", "model")
        self._cached = counter("cached_tokens", "Those of them that were found in the cache", "model")
        self._written = counter("generated_tokens", "Tokens that were generated", "model")
        self._drafted = counter("drafted_tokens", "Draft tokens that were verified", "model", "drafter")
        self._accepted = counter("accepted_tokens", "Those of them that were right", "model", "drafter")
        self._admitted = gauge("admitted", "What counts towards max_requests")
        self._up = gauge("up", "Whether the model answers", "model")
        self._status = {
            "running": gauge("running_sequences", "Sequences in the batch", "model"),
            "waiting": gauge("waiting_sequences", "Sequences in the queue", "model"),
            "pages": gauge("kv_pages_used", "KV pages that running sequences hold", "model"),
            "capacity": gauge("kv_pages", "KV pages in all", "model"),
        }

    def count_work(self, choices: Sequence[Choice]) -> None:
        for record in (record for choice in choices for record in choice.fleet.records):
            counts, model = record.counts, record.model
            self._prompt.labels(model).inc(counts.prompt)
            self._cached.labels(model).inc(counts.cached)
            self._written.labels(model).inc(counts.tokens)
            for counter, total, predicted, guessed in (
                (self._drafted, counts.drafted, counts.prediction_drafted, counts.model_drafted),
                (self._accepted, counts.accepted, counts.prediction_accepted, counts.model_accepted),
            ):
                counter.labels(model, "lookup").inc(total - predicted - guessed)
                counter.labels(model, "prediction").inc(predicted)
                counter.labels(model, "model").inc(guessed)

    def count_answer(self, choice: Choice, first: float, end: float) -> None:
        """Times are in seconds from the request's arrival."""
        route = choice.answer.route
        self._first.labels(route).observe(first)
        if choice.tokens > 1 and end > first:
            self._each.labels(route).observe((end - first) / (choice.tokens - 1))
        for model in choice.answer.writers:
            self._nodes.labels(route, model).inc()

    def render(self, admitted: int, statuses: Mapping[Size, Mapping[str, int] | None]) -> bytes:
        self._admitted.set(admitted)
        for model, status in statuses.items():
            self._up.labels(model).set(bool(status))
            for name, gauge in self._status.items():
                gauge.labels(model).set(status[name] if status else 0)
        return generate_latest(self._registry)
