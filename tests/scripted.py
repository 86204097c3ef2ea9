"""Models that say what a test tells them to, for the logic of graphs. A token is a word."""

import asyncio
import re
from types import SimpleNamespace

from skelter.core.events import Text
from skelter.core.types import Counts, Delta, InvalidRequest, Line, Logprob
from skelter.graph.answer import Answer
from skelter.graph.planners.base import PlanOptions
from skelter.routing.load import Load
from support import chat, make_request


def word_ends(text):
    return [word.end() for word in re.finditer(r"\S+", text)]


class Echo:
    """Each model is a function of the messages' text. The small one's also returns an NLL."""

    def __init__(self, large, small=None, scores=None, context=10**6):
        self.large, self.small, self.scores, self.context = large, small, scores or {}, context
        self.requests, self.running, self.most_running = [], 0, 0

    async def loads(self):
        return [Load("large", 0.05, 0.04, 12), Load("small", 0.001, 0.0001, 12)][: 1 + bool(self.small)]

    async def token_ends(self, texts):
        return list(map(word_ends, texts))

    async def generate(self, model, request, replica="", choice="default"):
        prompt = sum(len(message["content"].split()) for message in request.messages)
        if prompt >= self.context:
            raise InvalidRequest("Too long.", "context_length_exceeded")
        if request.probe_only:
            yield Delta("", Counts(prompt, context_left=self.context - prompt), "probed", probe_scores=self.scores)
            return
        self.requests.append(request)
        content = "\n\n".join(message["content"] for message in request.messages)
        text, nll = self.small(content) if model == "small" else (self.large(content), 0.0)
        words = re.findall(r"\s*\S+\s*$|\s*\S+", text) or [""]
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            for count, word in enumerate(words[: request.max_tokens], 1):
                await asyncio.sleep(0)
                end = "stop" if count == len(words) else "length" if count == request.max_tokens else None
                logprobs = ([Logprob(word.encode(), 0.0)] * 2,) if request.logprobs else ()
                counts = Counts(prompt, tokens=count, shown=count)
                yield Delta(word, counts, end, logprobs=logprobs, lines=(Line(word, nll, {}),))
        finally:
            self.running -= 1


def begin(models, messages, options=None, spare=lambda: 100, **fields):
    messages = chat(messages) if isinstance(messages, str) else messages
    return Answer(make_request(messages, **fields), options or PlanOptions("graph"), models, spare)


def finish(made):
    async def read():
        return [event async for event in made.events()]

    *events, end = asyncio.run(read())
    texts = [event for event in events if isinstance(event, Text)]
    return SimpleNamespace(
        text="".join(event.text for event in texts),
        provenance=[entry for event in texts for entry in event.provenance],
        events=events,
        cut_off=end.reason == "length",
        usage=end.usage,
        trace=made.trace(),
    )
