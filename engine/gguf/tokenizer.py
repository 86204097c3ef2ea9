"""A file's vocabulary as a transformers tokenizer that gives llama.cpp's token ids."""

from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, pre_tokenizers
from tokenizers.models import BPE
from transformers import PreTrainedTokenizerBase, TokenizersBackend

from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.splitting import splitting_of
from skelter.engine.gguf.vocabulary import Vocabulary

_SPACE = "▁"  # as SentencePiece writes it


class _Wrapper(TokenizersBackend):
    """Takes the backend over. The base class would copy it through JSON, which takes as long as building it."""

    def __init__(self, backend: Tokenizer, **options: Any) -> None:
        self._tokenizer = backend
        super().__init__(**options)  # type: ignore[no-untyped-call]


def read_tokenizer(file: GgufFile) -> PreTrainedTokenizerBase:
    kind = file.get("tokenizer.ggml.model", str)
    if kind not in ("gpt2", "llama"):
        raise GgufError(f"its tokenizer is of the kind {kind}, and only gpt2 and llama are known")
    vocabulary = Vocabulary(file)
    ids = _ids(vocabulary)
    backend = _sentencepiece(file, vocabulary, ids) if vocabulary.is_sentencepiece else _byte_level(file, ids)
    backend.add_tokens(_added_tokens(file, vocabulary))
    tokenizer = _Wrapper(backend, chat_template=_chat_template(file), clean_up_tokenization_spaces=False)
    usual = {"bos": vocabulary.is_sentencepiece or splitting_of(file).adds_bos, "eos": False}
    # Given to the constructor, these would become control tokens, and some files name an ordinary one.
    for role, token in (("bos", vocabulary.bos), ("eos", vocabulary.eos)):
        if token is not None:
            setattr(tokenizer, f"{role}_token", vocabulary.tokens[token])
            setattr(tokenizer, f"add_{role}_token", file.get(f"tokenizer.ggml.add_{role}_token", bool, usual[role]))
    return tokenizer


def _ids(vocabulary: Vocabulary) -> dict[str, int]:
    """Without the padding at the end, which differs between the sizes of one family."""
    count = len(vocabulary.tokens)
    while count and vocabulary.types[count - 1] == TokenType.UNUSED:
        count -= 1
    ids = {text or f"[EMPTY_{token}]": token for token, text in enumerate(vocabulary.tokens[:count])}
    if not ids or len(ids) < count:
        raise GgufError("its vocabulary is empty, or has a token twice")
    return ids


def _byte_level(file: GgufFile, ids: dict[str, int]) -> Tokenizer:
    splitting = splitting_of(file)
    pairs = (merge.partition(" ") for merge in file.get_list("tokenizer.ggml.merges", str))
    merges = [(left, right) for left, _, right in pairs if left in ids and right in ids and left + right in ids]
    backend = Tokenizer(BPE(ids, merges, ignore_merges=splitting.whole_words))
    steps: list[Any] = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns]
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    # A byte that has no token is dropped, but it still keeps its neighbours from merging.
    if missing := sorted(byte for byte in pre_tokenizers.ByteLevel.alphabet() if byte not in ids):
        any_missing = "".join(f"\\x{{{ord(byte):x}}}" for byte in missing)
        steps.append(pre_tokenizers.Split(Regex(f"[{any_missing}]"), "removed"))
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    backend.decoder = decoders.ByteLevel()
    return backend


def _sentencepiece(file: GgufFile, vocabulary: Vocabulary, ids: dict[str, int]) -> Tokenizer:
    unknown = vocabulary.tokens[vocabulary.unknown or 0]
    backend = Tokenizer(BPE(ids, _merges(ids, _scores(file, ids)), unk_token=unknown, byte_fallback=True))
    encoding: list[Any] = [normalizers.Replace(" ", _SPACE)]
    decoding: list[Any] = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if file.get("tokenizer.ggml.add_space_prefix", bool, True):
        encoding.insert(0, normalizers.Prepend(_SPACE))  # also after each control token
        decoding.append(decoders.Strip(" ", left=1))
    backend.normalizer, backend.decoder = normalizers.Sequence(encoding), decoders.Sequence(decoding)
    return backend


def _merges(ids: dict[str, int], scores: list[float]) -> list[tuple[str, str]]:
    """SentencePiece joins the neighbours that make the best-scored token, so every way to cut a token is a merge.

    Of equals it joins the leftmost pair, which ranks cannot say. But equals are runs of one character, where the
    leftmost pair is the one that has grown the longest.
    """
    ranked = sorted(ids, key=len, reverse=True)
    ranked.sort(key=lambda text: scores[ids[text]], reverse=True)
    return [
        (left, right)
        for text in ranked
        for cut in range(len(text) - 1, 0, -1)
        if (left := text[:cut]) in ids and (right := text[cut:]) in ids
    ]


def _scores(file: GgufFile, ids: dict[str, int]) -> list[float]:
    scores = file.get("tokenizer.ggml.scores", list)
    if len(scores) < len(ids) or any(isinstance(score, str) for score in scores[:1]):
        raise GgufError("it does not have a score for each token")
    if len({*scores}) > 1:
        return scores
    # A converter that lacked the SentencePiece model wrote one score for all. Such a model numbers its tokens best
    # first, except that runs of spaces are joined last.
    return [-token if text.strip(_SPACE) else -len(ids) for text, token in ids.items()]


def _added_tokens(file: GgufFile, vocabulary: Vocabulary) -> list[AddedToken]:
    """Those that are found in a text before it is split."""
    controls = vocabulary.controls
    # Phi-3's tags swallow the blanks after them. No key records that, so llama.cpp goes by the model's name.
    name = file.get("general.name", str, "").lower()
    is_phi3 = "phi-3" in name or "phi3" in name
    added = []
    for token in sorted(controls | vocabulary.of_type(TokenType.USER_DEFINED)):
        text = vocabulary.tokens[token]
        swallows = is_phi3 and text not in ("<unk>", "<s>", "<|endoftext|>")
        added.append(AddedToken(text, special=token in controls, rstrip=swallows, normalized=False))
    return added


def _chat_template(file: GgufFile) -> str | dict[str, str] | None:
    """transformers, like llama.cpp, uses the one named tool_use for a chat that has tools."""
    default = file.get("tokenizer.chat_template", str, "")
    for_tools = file.get("tokenizer.chat_template.tool_use", str, "")
    return {"default": default, "tool_use": for_tools} if default and for_tools else default or None
