"""Text in and text out: chats to token ids, and token ids to a stream of text."""

import re
import secrets
from bisect import bisect_left
from collections.abc import Sequence

from jinja2 import TemplateError
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from transformers import PreTrainedTokenizerBase

from skelter.engine.request import InvalidRequest, Message, Refusal
from skelter.engine.stops import StopScanner


class Codec:
    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._template = tokenizer
        self.tokenizer = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self._literal = Tokenizer.from_str(self.tokenizer.to_str())
        self._literal.encode_special_tokens = True
        added = self.tokenizer.get_added_tokens_decoder()
        self._controls = {token.content: index for index, token in added.items() if token.special}
        longest_first = sorted(self._controls, key=len, reverse=True)
        self._control = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def encode(self, text: str) -> list[int]:
        """Plain text: a control token that is spelled out in it stays text."""
        ids: list[int] = self._literal.encode_batch_fast([text], add_special_tokens=False)[0].ids
        return ids

    def encode_chat(self, messages: Sequence[Message], opening: str = "") -> list[int]:
        """The prompt for the assistant's turn. Only the template can put a control token in it."""
        mark = secrets.token_hex(8)

        def defuse(text: str) -> str:
            return self._control.sub(lambda match: mark.join(match[0]), text)

        chat = [{key: defuse(value) for key, value in message.items()} for message in messages]
        try:
            rendered = self._template.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        except TemplateError as error:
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
    """Decodes an answer token by token, in whole characters."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str]) -> None:
        self._tokenizer = tokenizer
        self._decoder = DecodeStream(skip_special_tokens=True)
        self.scanner = StopScanner(stops)
        self._starts: list[int] = []  # where each token's text begins
        self._decoded = self._passed = 0

    def push(self, token: int) -> str:
        piece = self._decoder.step(self._tokenizer, token) or ""
        self._starts.append(self._decoded)
        self._decoded += len(piece)
        text = self.scanner.feed(piece)
        self._passed += len(text)
        return text

    @property
    def tokens_passed(self) -> int:
        """How many tokens have some of their text in what was passed on."""
        return bisect_left(self._starts, self._passed)
