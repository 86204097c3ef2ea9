import httpx
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from support import chat


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.root}/v1", api_key=server.key, max_retries=0)


@pytest.fixture(scope="module")
def http(server):
    with httpx.Client(base_url=server.root, headers={"Authorization": f"Bearer {server.key}"}, timeout=120) as http:
        yield http


@pytest.fixture(params=["whole", "streamed"])
def complete(client, request):
    """A completion that has been checked against OpenAI's types. Chunks are put together by OpenAI's own code."""

    def complete(messages, model="auto", **options):
        messages = messages if isinstance(messages, list) and "role" in messages[0] else chat(messages)
        options = {"model": model, "messages": messages, "temperature": 0, **options}
        if request.param == "whole":
            return ChatCompletion.model_validate(client.chat.completions.create(**options).to_dict())
        stream = client.chat.completions.create(**options, stream=True, stream_options={"include_usage": True})
        chunks, state = (
            [ChatCompletionChunk.model_validate(each.to_dict()) for each in stream],
            ChatCompletionStreamState(),
        )
        assert (chunks[0].choices[0].delta.role, chunks[-1].choices) == ("assistant", [])
        for chunk in chunks:
            state.handle_chunk(chunk)
        return ChatCompletion.model_validate(
            {**state.current_completion_snapshot.to_dict(), "skelter": chunks[-1].skelter}
        )

    return complete


@pytest.fixture
def ask(complete):
    """Returns the text, the finish reason, the usage and the trace."""

    def ask(*arguments, **options):
        reply = complete(*arguments, **options)
        return reply.choices[0].message.content, reply.choices[0].finish_reason, reply.usage, reply.skelter

    return ask
