"""Splitting text into search terms here, so that both databases' indexes agree."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from hashlib import blake2b
from itertools import groupby, pairwise
from typing import Any

from casework.names import check_choice

DEFAULT_LANGUAGE = "english"

# These patterns are slow to compile, so that is left to the first text that is not ASCII.
# Scripts written without spaces: Thai, Lao, Myanmar, Khmer, kana and Han.
_UNSPACED = (
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\U00020000-\U000323af]+)"
)
# What shapes a word without being seen: soft hyphens, joiners, variation selectors, and the dot
# that folding leaves on a Turkish capital I.
_UNSEEN = "[\u00ad\u200d\u2060\ufe00-\ufe0f\U000e0100-\U000e01ef]|(?<=i)\u0307"
_ASCII_WORD = re.compile("[a-z0-9]+")
# Accents, and the vowel points of Hebrew and Arabic. Russian's short i is a letter of its own.
_ACCENT = "[\u0300-\u0305\u0307-\u036f\u0591-\u05c7\u064b-\u065f\u0670]|(?<!\u0438)\u0306"
# Letters that Unicode does not take apart.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"}
)
_LONGEST_STEMMED = 100


@dataclass(frozen=True)
class Language:
    """One of Snowball's, or `None` to leave words whole."""

    name: str | None = DEFAULT_LANGUAGE

    def __post_init__(self) -> None:
        if self.name not in (None, DEFAULT_LANGUAGE):
            import Stemmer

            check_choice(self.name, Stemmer.algorithms(), "the language")

    @property
    def stemmer(self) -> str:
        """Stored with each memory. With the version, since another may cut words elsewhere."""
        import Stemmer

        return f"{self.name} {Stemmer.version()}" if self.name else "none"

    def terms(self, text: str, *, query: bool = False) -> Iterator[str]:
        """Yields the terms by which a text is indexed and searched."""
        import Stemmer

        # A new one, since threads cannot share it, and with no cache, which only slows it.
        cut = Stemmer.Stemmer(self.name, 0).stemWord if self.name else str
        for word in split(text, query=query):
            plain = _unaccented(word)
            if len(word) > _LONGEST_STEMMED:
                yield plain
                continue
            yield (stem := cut(plain) or plain)
            # Some endings are known only with their accents, as in "remboursées".
            if plain != word and (other := _unaccented(cut(word))) not in (stem, ""):
                yield other


def _unaccented(word: str) -> str:
    if word.isascii():
        return word
    bare = re.sub(_ACCENT, "", unicodedata.normalize("NFD", word)).translate(_PLAIN)
    return unicodedata.normalize("NFC", bare) or word


def text_of(content: Any) -> str:
    """The values in the content. Its field names are not what it says."""
    if isinstance(content, dict):
        content = list(content.values())
    if isinstance(content, list | tuple | set | frozenset):
        return " ".join(filter(None, map(text_of, content)))
    if content is None or isinstance(content, bool | bytes):
        return ""
    return "" if isinstance(content, int) and content.bit_length() > 4096 else str(content)


def split(text: str, *, query: bool = False) -> Iterator[str]:
    if text.isascii():
        yield from _ASCII_WORD.findall(text.lower())
        return
    folded = re.sub(_UNSEEN, "", unicodedata.normalize("NFKC", text).casefold())
    folded = unicodedata.normalize("NFKC", folded)
    # Not \w, which would break a word at each vowel sign of an Indic script.
    for in_word, run in groupby(folded, lambda char: unicodedata.category(char)[0] in "LMN"):
        for index, part in enumerate(re.split(_UNSPACED, "".join(run)) if in_word else ()):
            if index % 2:
                yield from map("".join, pairwise(part))
                yield from part if len(part) == 1 or not query else ()
            elif part:
                yield part


def tokens(tenant: str, subject: str, words: Iterable[str]) -> list[str]:
    """Hashes words with their subject, so that tokens are ASCII and each matches few rows."""
    scope = blake2b(f"{tenant}\0{subject}\0".encode(), digest_size=8)
    made = []
    for word in dict.fromkeys(words):
        hashed = scope.copy()
        hashed.update(word.encode())
        made.append("w" + hashed.hexdigest())
    return made


def sharing(wanted: set[str], texts: list[str], language: Language) -> list[bool]:
    """Whether each text has one of the terms. A word is stemmed once, however many have it."""

    @cache
    def matches(word: str) -> bool:
        return not wanted.isdisjoint(language.terms(word))

    return [any(map(matches, split(text))) for text in texts]


def relevance(wanted: set[str], texts: list[str], language: Language) -> list[float]:
    """BM25, with a word's rarity taken among these texts. Zero for one that shares no word."""
    counts = [Counter(language.terms(text)) for text in texts]
    average = sum(count.total() for count in counts) / max(len(counts), 1)
    having = Counter(word for count in counts for word in wanted & count.keys())
    rarity = {word: math.log(1 + (len(texts) + 1) / (having[word] + 0.5)) for word in having}
    scores = []
    for count in counts:
        damping = 1.2 * (0.25 + 0.75 * count.total() / (average or 1))
        shared = sorted(wanted & count.keys())
        scores.append(sum(rarity[word] * count[word] / (count[word] + damping) for word in shared))
    return scores
