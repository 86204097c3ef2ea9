"""Cuts a text in any script into words."""

import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー]"
# In a script that has no spaces between words, each character stands for a word.
_WORD = regex.compile(rf"{UNSPACED}|(?:(?!{UNSPACED})[\p{{L}}\p{{M}}\p{{N}}+#])+")


def words_of(text: str) -> tuple[str, ...]:
    """In lower case."""
    return tuple(_WORD.findall(text.casefold()))
