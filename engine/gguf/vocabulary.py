"""A file's tokens, and the parts that llama.cpp gives them."""

from gguf import TokenType

from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.file import GgufFile

# Files do not list their end tokens, so llama.cpp knows them by their text. These are the known families'.
_ENDS = (
    "</s>",
    "<eos>",
    "<EOT>",
    "_<EOT>",
    "[EOS]",
    "[EOT]",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<|end|>",
    "<|endoftext|>",
    "<|end_of_text|>",
    "<|eom_id|>",
    "<|eot|>",
    "<|eot_id|>",
    "<|im_end|>",
    "<\uff5cend▁of▁sentence\uff5c>",
)
# Tokens for filling in the middle of code, by their key and then by their text. Those that follow a file end it.
_INFILL_ENDS = {
    "fim_pad": ("<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"),
    "fim_rep": ("<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"),
    "fim_sep": ("<|file_sep|>",),
}
_INFILL_MARKS = {
    "fim_pre": ("<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<PRE>", "▁<PRE>", "<\uff5cfim▁begin\uff5c>"),
    "fim_suf": ("<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<SUF>", "▁<SUF>", "<\uff5cfim▁hole\uff5c>"),
    "fim_mid": ("<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<MID>", "▁<MID>", "<\uff5cfim▁end\uff5c>"),
}
_NAMED = frozenset(_ENDS).union(*_INFILL_ENDS.values(), *_INFILL_MARKS.values())
_SENTENCEPIECE_DEFAULTS = {"unknown": 0, "bos": 1, "eos": 2}


class Vocabulary:
    def __init__(self, file: GgufFile) -> None:
        self._file = file
        self.tokens = file.get_list("tokenizer.ggml.tokens", str)
        self.types = file.get_list("tokenizer.ggml.token_type", int, []) or [TokenType.NORMAL.value] * len(self.tokens)
        if len(self.types) != len(self.tokens):
            raise GgufError(f"it has {len(self.tokens)} tokens, but {len(self.types)} token types")
        self.is_sentencepiece = file.get("tokenizer.ggml.model", str) == "llama"
        self.bos, self.eos, self.unknown = map(self._declared, ("bos", "eos", "unknown"))
        self._named = {text: token for token, text in enumerate(self.tokens) if text in _NAMED}

    @property
    def end_tokens(self) -> list[int]:
        """The declared one first."""
        declared = map(self._declared, ("eos", "eot", "eom", *_INFILL_ENDS))
        by_text = [*map(self._named.get, _ENDS), *self._undeclared(_INFILL_ENDS)]
        return [token for token in dict.fromkeys([*declared, *by_text]) if token is not None]

    @property
    def controls(self) -> set[int]:
        """Converters have mistyped some, so a known text makes a control token too."""
        typed = self.of_type(TokenType.CONTROL) | self.of_type(TokenType.UNKNOWN)
        ends = {self._named[text] for text in _ENDS if text in self._named}
        return typed | ends | {*self._undeclared(_INFILL_ENDS | _INFILL_MARKS)}

    def of_type(self, wanted: TokenType) -> set[int]:
        number = wanted.value
        return {token for token, kind in enumerate(self.types) if kind == number}

    def _declared(self, role: str) -> int | None:
        default = _SENTENCEPIECE_DEFAULTS.get(role, -1) if self.is_sentencepiece else -1
        tokens = (self._file.get(f"tokenizer.ggml.{role}_token_id", int, default), default)
        return next((token for token in tokens if 0 <= token < len(self.tokens)), None)

    def _undeclared(self, roles: dict[str, tuple[str, ...]]) -> list[int]:
        """For each role that no key fills, the first of its usual texts that is a token."""
        open_roles = [texts for role, texts in roles.items() if self._declared(role) is None]
        found = [[self._named[text] for text in texts if text in self._named] for texts in open_roles]
        return [tokens[0] for tokens in found if tokens]
