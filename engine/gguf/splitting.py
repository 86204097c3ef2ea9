"""How byte-level vocabularies split text into words, by the name that a file has in `tokenizer.ggml.pre`."""

from dataclasses import dataclass

from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.file import GgufFile


@dataclass(frozen=True, slots=True)
class Splitting:
    patterns: tuple[str, ...]  # each splits the pieces that the one before left
    whole_words: bool = False  # a word that is a token is taken without merging
    adds_bos: bool = False  # unless the file says


_BLANKS = r"\s+(?!\S)|\s+"
_CONTRACTION = r"'(?:[sStTmMdD]|[rRvV][eE]|[lL][lL])"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_GPT2 = r"'(?:[stmd]|[rv]e|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|" + _BLANKS
# llama.cpp tells case apart only within ASCII, where these models' own tokenizers do so in every script.
_UPPER, _LOWER = r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"


def _by_word(digits: str) -> str:
    return "|".join([_CONTRACTION, _LEAD + r"\p{L}+", digits, r" ?[^\s\p{L}\p{N}]+[\r\n]*", r"\s*[\r\n]+", _BLANKS])


def _by_case(digits: str, ending: str = "") -> str:
    words = [f"{_LEAD}{_UPPER}*{_LOWER}+{ending}", f"{_LEAD}{_UPPER}+{_LOWER}*{ending}"]
    return "|".join([*words, digits, r" ?[^\s\p{L}\p{N}]+[\r\n/]*", r"\s*[\r\n]+", _BLANKS])


_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_SPLITTINGS = {
    ("gpt-2", "phi-2", "mpt", "olmo", "granite-docling"): Splitting((_GPT2,)),
    ("smollm", "starcoder", "refact", "command-r", "minerva-7b"): Splitting((_DIGIT, _GPT2)),
    ("llama-bpe", "llama3", "llama-v3", "falcon3"): Splitting((_by_word(_THREE_DIGITS),), True, True),
    ("dbrx", "smaug-bpe"): Splitting((_by_word(_THREE_DIGITS),)),
    ("qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"): Splitting((_by_word(_DIGIT),)),
    ("tekken", "pixtral"): Splitting((_by_case(_DIGIT),), True, True),
    ("gpt-4o",): Splitting((_by_case(_THREE_DIGITS, f"(?:{_CONTRACTION})?"),)),
}


def splitting_of(file: GgufFile) -> Splitting:
    name = file.get("tokenizer.ggml.pre", str, "default")
    if name == "default":
        raise GgufError("it does not name its pre-tokenizer; convert the model again with a current llama.cpp")
    for names, splitting in _SPLITTINGS.items():
        if name in names:
            return splitting
    known = ", ".join(sorted(each for names in _SPLITTINGS for each in names))
    raise GgufError(f"its pre-tokenizer is {name}, and only these are known: {known}")
