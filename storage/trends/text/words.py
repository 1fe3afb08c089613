"""The words of many posts at once, and their texts in a form that copies have in common.

Patterns and Unicode rules are slow, and posts repeat themselves. So the texts are only cut at their spaces,
and all further work is done once for each distinct piece.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.trends.text.hashtags import hashtags, may_contain, text_bytes
from firstsight.storage.trends.text.topics import fold

MIN_LETTERS = 3  # a judgement: shorter words are mostly particles, or what is left after an apostrophe

# These patterns see text whose ASCII letters are in lower case.
_REPOST = r"^\s*(?:rt\s+@[\w.@-]+:?\s*)+|^\s*rt:\s"
_TAG = r"</?[a-z][a-z0-9]*(?:\s[^<>]*=[^<>]*|\s*/)?>|<a?[:@#!][^<>\s]*>"  # of HTML, Slack and Discord
_URL = r"(?:https?://|\bwww\.|\b[a-z0-9][a-z0-9.-]*\.[a-z]{2,}/)[!-~\p{Latin}\p{Cyrillic}\p{Greek}]*"
_ADDRESS = r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
_MENTION = r"\B[@\x{FF20}][\w\p{Latin}\p{Cyrillic}\p{Greek}]+(?:[.@-]\w+)*|\bu/[\w-]+"
_LINKS = f"{_URL}|{_ADDRESS}|{_MENTION}"
_MARKS = (b"<", b"@", b"/", b"www.", b"rt:")  # whatever those patterns match has one of these
_LOWER_CASE = bytes(range(256)).lower()
_NOT_LETTERS = bytes(code for code in range(128) if not chr(code).isalnum())
_END = b"\xff"  # UTF-8 never has it
# Zero-width joiners, soft hyphens and variation selectors do not end a word.
_INVISIBLE = r"[\x{AD}\x{200C}\x{200D}\x{2060}\x{FE00}-\x{FE0F}]"
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\U00020000-\U000323af]+)"
)
_ONE_KANA = re.compile("[\u3040-\u30ff]")
_TWO_HANGUL = re.compile("[\uac00-\ud7a3]{2}")


class SplitTexts:
    """A batch of posts' texts, without their URLs, mentions, markup and repost prefixes.

    >>> texts = SplitTexts(pa.array(["RT @ann: It's a FIRE in #LA! https://t.co/x"]))
    >>> texts.words().to_pylist(), texts.letters().to_pylist()
    ([['fire', 'la']], ['itsafireinla'])
    """

    def __init__(self, texts: pa.Array) -> None:
        texts = pc.ascii_lower(texts.cast(pa.large_string()).fill_null(""))
        texts = _where(pa.array(may_contain(texts, b"<")), texts, _without(_TAG))
        texts = _where(
            pc.or_(pc.starts_with(texts, "rt"), pc.starts_with(texts, " ")), texts, _without(_REPOST)
        )
        self._pieces, distinct = _encode(pc.ascii_split_whitespace(texts))
        self._distinct = _where(pc.invert(pc.ascii_is_alnum(distinct)), distinct, _without(_LINKS))

    @cached_property
    def _runs(self) -> tuple[pa.Array, pa.Array]:
        """For each distinct piece, a list of its runs of letters and digits; and those runs, folded."""
        spaced = _where(pc.invert(pc.ascii_is_alnum(self._distinct)), self._distinct, _only_letters)
        lists, runs = _encode(pc.ascii_split_whitespace(spaced))
        return lists, _where(pc.invert(pc.string_is_ascii(runs)), runs, _each(fold))

    def words(self) -> pa.Array:
        """For each text, the list of its distinct words and hashtags, folded.

        A word is a letter and then two or more letters or digits. Two syllables are enough in Korean, and
        ICU's dictionaries find the words of scripts that have no spaces.
        """
        lists, runs = self._runs
        is_ascii = pc.string_is_ascii(runs).to_numpy(zero_copy_only=False)
        plain = pc.ascii_ltrim(runs, "0123456789")
        plain_at = np.flatnonzero(is_ascii & (pc.binary_length(plain).to_numpy() >= MIN_LETTERS))
        foreign_at = np.flatnonzero(~is_ascii)
        foreign = pa.array(map(_segment, runs.take(foreign_at).to_pylist()), pa.list_(runs.type))
        # In a headline, #1 is a number.
        has_sign = pc.match_substring(self._distinct, "#")
        tags = hashtags(_where(has_sign, self._distinct, _without(r"#\d+(?:$|[^\pL\pN_])")))
        found = [plain.take(plain_at), foreign.flatten(), tags.flatten().cast(runs.type)]
        words = pa.concat_arrays(found).dictionary_encode()
        codes, first_tag = words.indices.to_numpy(), len(found[0]) + len(found[1])

        owners = np.concatenate([plain_at, foreign_at[_parents(foreign)]])
        piece, code = _expand(lists, _distinct_lists(owners, codes[:first_tag], len(runs)))
        piece, code = np.concatenate([piece, _parents(tags)]), np.concatenate([code, codes[first_tag:]])
        of_pieces = _distinct_lists(piece, code, len(self._distinct))
        of_texts = _distinct_lists(*_expand(self._pieces, of_pieces), len(self._pieces))
        names = pa.DictionaryArray.from_arrays(of_texts.values, words.dictionary)
        return pa.ListArray.from_arrays(of_texts.offsets, names)

    def letters(self) -> pa.Array:
        """Each text's letters and digits, folded. Copies that differ only in trifles have the same."""
        return _join(self._pieces, _join(*self._runs))


def letters(texts: pa.Array) -> pa.Array:
    """The same as `SplitTexts.letters`, but quicker where the words are not needed.

    A text in ASCII with no link, mention or markup need not be split: it only loses its other bytes.
    """
    texts = texts.cast(pa.large_string()).fill_null("")
    is_plain = pc.and_not(pc.string_is_ascii(texts), may_contain(texts, *_MARKS))
    pieces = (pa.scalar(piece, pa.large_binary()) for piece in (_END, b""))
    ended = pc.binary_join_element_wise(pc.if_else(is_plain, texts, "").cast(pa.large_binary()), *pieces)
    kept = text_bytes(ended)[0].tobytes().translate(_LOWER_CASE, _NOT_LETTERS)
    ends = np.flatnonzero(np.frombuffer(kept, np.uint8) == _END[0]) - np.arange(len(texts))
    buffers = pa.py_buffer(np.append(0, ends)), pa.py_buffer(kept.replace(_END, b""))
    plain = pa.LargeStringArray.from_buffers(len(texts), *buffers)
    if not (rest := pc.invert(is_plain)).true_count:
        return plain
    return pc.replace_with_mask(plain, rest, SplitTexts(texts.filter(rest)).letters())


def _without(pattern: str) -> Callable[[pa.Array], pa.Array]:
    return lambda texts: pc.replace_substring_regex(texts, pattern, " ")


def _only_letters(pieces: pa.Array) -> pa.Array:
    visible = pc.replace_substring_regex(pieces, _INVISIBLE, "")
    return pc.replace_substring_regex(visible, r"[^\pL\pM\pN]+", " ")


def _segment(run: str) -> list[str]:
    """The words in a folded run of letters and digits that is not all ASCII."""
    if run.isalpha() and max(run) < "\u0e00":  # most runs, such as the words of European languages
        return [run] * (len(run) >= MIN_LETTERS)
    words = []
    for at, stretch in enumerate(_UNSPACED.split(run)):
        if at % 2:
            from icu4py.breakers import WordBreaker

            # Folding splits the vowel am of Thai and Lao in two, and the dictionaries have it whole.
            stretch = stretch.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")
            words += [word for word in WordBreaker(stretch, "und") if not _ONE_KANA.fullmatch(word)]
        else:
            word = next((stretch[i:] for i, sign in enumerate(stretch) if sign.isalpha()), "")
            if len(word) >= MIN_LETTERS or _TWO_HANGUL.fullmatch(word):
                words.append(word)
    # Folding turns a few signs into several, as it does ½.
    return [word for word in words if all(unicodedata.category(sign)[0] in "LMN" for sign in word)]


def _each(change: Callable[[str], str]) -> Callable[[pa.Array], pa.Array]:
    return lambda texts: pa.array(map(change, texts.to_pylist()), texts.type)


def _where(mask: pa.Array, texts: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    return pc.replace_with_mask(texts, mask, change(texts.filter(mask))) if mask.true_count else texts


def _encode(lists: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Lists of texts as lists of numbers, and the text that each number stands for."""
    coded = lists.values.dictionary_encode()
    return pa.ListArray.from_arrays(lists.offsets, coded.indices), coded.dictionary


def _join(lists: pa.Array, texts: pa.Array) -> pa.Array:
    """For each list of numbers, those texts end to end. Arrow lays them out so already."""
    taken = texts.take(lists.values)
    _, starts, content = taken.buffers()
    offsets = np.frombuffer(starts, np.int64, len(taken) + 1)[lists.offsets.to_numpy()]
    return pa.LargeStringArray.from_buffers(len(lists), pa.py_buffer(offsets), content)


def _parents(lists: pa.Array) -> NDArray[np.int64]:
    return np.asarray(pc.list_parent_indices(lists))


def _expand(outer: pa.Array, inner: pa.Array) -> tuple[NDArray[Any], NDArray[Any]]:
    """Pairs of an outer list's position and each number in the inner lists that it names."""
    named = inner.take(outer.values)
    return _parents(outer)[_parents(named)], named.flatten().to_numpy()


def _distinct_lists(rows: NDArray[Any], codes: NDArray[Any], size: int) -> pa.Array:
    """For each of `size` rows, the distinct codes that are paired with it."""
    pairs = np.sort(rows.astype(np.int64, copy=False) << 32 | codes)
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    starts = np.append(0, np.bincount(pairs >> 32, minlength=size).cumsum())
    return pa.ListArray.from_arrays(starts, pairs.astype(np.int32))
