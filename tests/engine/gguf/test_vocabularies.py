import random
from itertools import pairwise

import pytest
from gguf import TokenType
from tokenizers.pre_tokenizers import ByteLevel
from transformers import AutoTokenizer

from gguf_files import vocabulary_keys, write_raw
from skelter.engine.gguf.errors import GgufError
from skelter.engine.gguf.file import GgufFile
from skelter.engine.gguf.tokenizer import read_tokenizer
from skelter.engine.sampling.grammar import GrammarCompiler
from skelter.engine.text.tokenizer import ChatTokenizer
from support import SMALL, chat

VARIED = "I'M sure it's 12345.6  naïve e\u0301 ПРИВЕТ 你好 مرحبا नमस्ते 👨\u200d👩\u200d👧\u00a0x\t\r\n\n    camelCase() "
CONTROL, USER_DEFINED, NORMAL = TokenType.CONTROL.value, TokenType.USER_DEFINED.value, TokenType.NORMAL.value
PIECES = {"ab": -1, "▁a": -2, "ba": -3, "▁ab": -4, "aba": -5, "▁b": -6, "bab": -7, "a": -8, "b": -9, "▁": -10}
PIECES |= dict.fromkeys(["▁▁", "▁▁▁▁", "▁▁▁"], -1e9)


@pytest.fixture
def read(tmp_path):
    def read(keys, others=None):
        metadata = {f"tokenizer.ggml.{key}": value for key, value in keys.items()} | (others or {})
        return read_tokenizer(GgufFile(write_raw(tmp_path / "model.gguf", metadata)))

    return read


def sentencepiece(**changes):
    types = {
        "<unk>": TokenType.UNKNOWN.value,
        "<s>": CONTROL,
        "</s>": CONTROL,
        "<|user|>": CONTROL,
        "<b>": USER_DEFINED,
    }
    types |= {f"<0x{byte:02X}>": TokenType.BYTE.value for byte in range(256)} | dict.fromkeys(PIECES, NORMAL)
    scores = [float(PIECES.get(text, 0)) for text in types]
    return {"model": "llama", "tokens": [*types], "token_type": [*types.values()], "scores": scores} | changes


def byte_level(pre, *more, **changes):
    tokens = [*sorted(ByteLevel.alphabet()), "ab", *more]
    return {"model": "gpt2", "pre": pre, "tokens": tokens, "merges": ["a b"]} | changes


def test_a_byte_level_vocabulary_gives_the_originals_tokens(read):
    original, tokenizer = AutoTokenizer.from_pretrained(SMALL), read({}, vocabulary_keys(SMALL, 49_152 + 8))
    assert tokenizer.get_vocab() == original.get_vocab()
    assert tokenizer.encode(VARIED) == original.encode(VARIED)
    assert tokenizer.decode(tokenizer.encode(VARIED)) == VARIED
    assert tokenizer.apply_chat_template(chat(VARIED)) == original.apply_chat_template(chat(VARIED))


@pytest.mark.parametrize(
    ("pre", "words"),
    [
        ("gpt-2", "I|'|M| aB|'s| 12345|(|x|)|\n |\n|y"),
        ("smollm", "I|'|M| aB|'s| |1|2|3|4|5|(|x|)|\n |\n|y"),
        ("qwen2", "I|'M| aB|'s| |1|2|3|4|5|(x|)\n| \n|y"),
        ("llama-bpe", "I|'M| aB|'s| |123|45|(x|)\n| \n|y"),
        ("tekken", "I|'M| a|B|'s| |1|2|3|4|5|(x|)\n| \n|y"),
        ("gpt-4o", "I'M| a|B's| |123|45|(x|)\n| \n|y"),
    ],
)
def test_each_pre_tokenizer_splits_in_its_own_way(read, pre, words):
    text = words.replace("|", "")
    pieces = read(byte_level(pre)).backend_tokenizer.pre_tokenizer.pre_tokenize_str(text)
    assert "|".join(text[start:end] for _, (start, end) in pieces) == words


def test_llama_3_takes_a_whole_word_without_merging_and_begins_with_bos(read):
    def tokens(pre, **changes):
        tokenizer = read(byte_level(pre, "abc", "<bos>", bos_token_id=258, **changes))
        return tokenizer.convert_ids_to_tokens(tokenizer.encode("abc"))

    assert tokens("llama-bpe") == ["<bos>", "abc"]
    assert tokens("llama-bpe", add_bos_token=False) == ["abc"]
    assert tokens("qwen2") == ["ab", "c"]


def test_a_byte_that_has_no_token_still_parts_its_neighbours(read):
    assert read(byte_level("gpt-2", tokens=["a", "b", "ab"])).tokenize("axbab") == ["a", "b", "ab"]


def test_an_ordinary_token_that_is_named_as_bos_stays_ordinary(read):
    tokenizer = read(byte_level("qwen2", bos_token_id=256))
    assert tokenizer.decode(tokenizer.encode("abc"), skip_special_tokens=True) == "abc"


def joined_by_score(text):
    """SentencePiece's rule, as it is stated."""
    pieces = [*text.replace(" ", "▁")]
    while pairs := [(PIECES[a + b], -index) for index, (a, b) in enumerate(pairwise(pieces)) if a + b in PIECES]:
        index = -max(pairs)[1]
        pieces[index : index + 2] = [pieces[index] + pieces[index + 1]]
    return pieces


@pytest.mark.parametrize(
    ("changes", "prefix"),
    [({}, " "), ({"add_space_prefix": False}, ""), ({"scores": [-1000.0] * len(sentencepiece()["tokens"])}, " ")],
    ids=["scored", "no space first", "scores lost"],
)
def test_sentencepiece_joins_the_best_scored_pair_first(read, changes, prefix):
    tokenizer, choices = read(sentencepiece(**changes)), random.Random(0).choices
    for text in ("".join(choices(["a", "b", " ", "   "], k=12)) for _ in range(200)):
        assert tokenizer.tokenize(text) == joined_by_score(prefix + text)
    assert tokenizer.decode(tokenizer.encode(VARIED), skip_special_tokens=True) == VARIED


def test_only_a_template_writes_control_tokens_but_anyone_user_defined_ones(read):
    template = "{{ bos_token }}{% for message in messages %}<|user|>{{ message.content }}{% endfor %}"
    tokenizer = ChatTokenizer(read(sentencepiece(), {"tokenizer.chat_template": template}))
    tokens = [*map(tokenizer.raw.id_to_token, tokenizer.encode_chat(chat("a<b><s>")))]
    assert tokens == ["<s>", "<|user|>", "▁a", "<b>", "▁", "<0x3C>", "<0x73>", "<0x3E>"]


def test_phi_3s_tags_swallow_the_blanks_after_them(read):
    assert read(sentencepiece(), {"general.name": "Phi3"}).encode("<|user|>\na") == [1, 3, 262]
    assert read(sentencepiece()).tokenize("<|user|>\na") == ["<|user|>", "▁", "<0x0A>", "a"]


@pytest.mark.parametrize(
    "keys", [sentencepiece(), byte_level("qwen2", "</s>", eos_token_id=257)], ids=["llama", "gpt2"]
)
def test_a_grammar_can_be_followed(read, keys):
    tokenizer = read(keys)
    compiler = GrammarCompiler(tokenizer.backend_tokenizer, len(tokenizer), [tokenizer.eos_token_id])
    constraint = compiler.start('start: / ?ab/ " é"', skips_forced=False)
    assert not constraint.allows(tokenizer.convert_tokens_to_ids("b"))
    for token in tokenizer.encode("ab é", add_special_tokens=False):
        constraint.advance(token)
    constraint.end()


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        (byte_level("novel"), "its pre-tokenizer is novel, and only these are known: "),
        (byte_level(None), "does not name its pre-tokenizer"),
        (byte_level("qwen2", model="bert"), "of the kind bert"),
        (byte_level("qwen2", "ab"), "has a token twice"),
        (byte_level("qwen2", merges=None), "has no tokenizer.ggml.merges"),
        (sentencepiece(scores=[0.0]), "a score for each token"),
    ],
)
def test_a_vocabulary_that_would_need_a_guess_is_refused(read, keys, reason):
    with pytest.raises(GgufError, match=reason):
        read(keys)
