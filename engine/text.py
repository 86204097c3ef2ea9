"""Text in and text out: chats to token ids, and token ids to a stream of text."""

import re
import secrets
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from transformers import PreTrainedTokenizerBase

from skelter.engine.request import Call, InvalidRequest, Message, Refusal, Request, Tools
from skelter.engine.stops import StopScanner
from skelter.engine.tools import find_format


class Codec:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._template = tokenizer
        self.tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        added = self.tokenizer.get_added_tokens_decoder().items()
        # Some models do not flag their tags for tool calls and results as special.
        self._controls = {each.content: index for index, each in added if each.special or "tool" in each.content}
        self._literal = Tokenizer.from_str(self.tokenizer.to_str())
        self._literal.add_special_tokens(list(self._controls))
        self._literal.encode_special_tokens = True
        longest_first = sorted(self._controls, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")
        self.longest_token = max(map(len, self.tokenizer.get_vocab()))  # in characters
        self.call_format = find_format(self._render)

    def encode(self, text: str) -> list[int]:
        """Plain text: a control token that is spelled out in it stays text."""
        ids: list[int] = self._literal.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def encode_prompt(self, text: str) -> list[int]:
        """For a text completion, where the caller plays the template's part and so may use control tokens."""
        ids: list[int] = self.tokenizer.encode_batch_fast([text])[0].ids
        return ids[1:] if len(ids) > 1 and ids[0] == ids[1] == self._template.bos_token_id else ids

    def _render(self, chat: list[Message], tools: Any, prompting: bool = False) -> str:
        return str(self._template.apply_chat_template(chat, tools, add_generation_prompt=prompting, tokenize=False))

    def encode_chat(self, messages: Sequence[Message], opening: str = "", tools: Tools | None = None) -> list[int]:
        """The prompt for the assistant's turn. Only the template can put a control token in it."""
        mark = secrets.token_hex(8)

        def defuse(value: Any) -> Any:
            if isinstance(value, dict):
                return {defuse(key): defuse(each) for key, each in value.items()}
            if isinstance(value, list):
                return [*map(defuse, value)]
            return self._control.sub(lambda match: mark.join(match[0]), value) if isinstance(value, str) else value

        offered = tools.definitions if tools and tools.callable and self.call_format.native else None
        try:
            rendered = self._render(defuse(self.call_format.present(messages, tools)), defuse(offered), prompting=True)
        except Exception as error:  # templates raise whatever they like
            reason = f"The model's chat template rejects these messages: {error}"
            raise InvalidRequest(Refusal(reason, param="messages")) from error
        text = f"{rendered}{defuse(opening)}"
        if mark not in text:
            ids: list[int] = self.tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids
            return ids
        parts = self._control.split(text)  # text and control tokens, by turns
        return [
            token
            for index, part in enumerate(parts)
            for token in ([self._controls[part]] if index % 2 else self.encode(part.replace(mark, "")))
        ]


class TextStream:
    """Decodes an answer token by token, in whole characters, and keeps its tool calls apart from its text."""

    def __init__(self, codec: Codec, request: Request) -> None:
        self._codec, self._request = codec, request
        triggers = [codec.call_format.trigger] if request.tools and request.tools.callable else []
        # Some decoders drop the space before a text's first word. That suits a turn, but not the rest of a text.
        goes_on = request.opening or not all(isinstance(each, dict) for each in request.prompt)
        self._decoder = DecodeStream(codec.encode("a") if goes_on else None, skip_special_tokens=not triggers)
        self._stops, self._trigger = StopScanner(request.stop), StopScanner(triggers)
        self._starts: list[int] = []  # where each token's text begins
        self._decoded = self._passed = 0
        self.calls: tuple[Call, ...] = ()

    def push(self, token: int) -> str:
        piece = self._decoder.step(self._codec.tokenizer, token) or ""
        self._starts.append(self._decoded)
        self._decoded += len(piece)
        return self._pass(self._stops.feed(self._trigger.feed(piece)))

    def end(self) -> str:
        """Reads the calls, and returns the text that was held back."""
        form, tools, is_json = self._codec.call_format, self._request.tools, self._request.schema is not None
        held = self._trigger.flush()
        if self._trigger.stopped and not self.stopped:
            # A JSON answer may hold the trigger in a string.
            self.calls = () if is_json and self._passed else form.read(self._trigger.rest)
            held = form.trigger + self._trigger.rest if is_json and not self.calls else ""
        return self._pass(self._stops.feed("" if tools and tools.required else held) + self._stops.flush())

    def _pass(self, text: str) -> str:
        self._passed += len(text)
        return text

    @property
    def stopped(self) -> bool:
        return self._stops.stopped

    @property
    def tokens_passed(self) -> int:
        """How many tokens have some of their text in what was passed on."""
        return bisect_left(self._starts, self._passed)
