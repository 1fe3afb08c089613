"""The hashtags of many posts at once, by the grammar of twitter-text, which Mastodon's closely follows.

A pattern run on every post would cost as much as all the rest of ingest. So array operations cut out what
follows each #, up to the first ASCII character that cannot be in a word, and the patterns see only the
distinct pieces.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.trends.text.topics import URL, fold

# Zero-width joiners, and the punctuation that Catalan, Hebrew, Japanese and Tibetan write inside words.
_JOINERS = "\u200c\u200d\ua67e\u05be\u05f3\u05f4\uff5e\u301c\u309b\u309c\u30a0\u30fb\u3003\u0f0b\u0f0c\u00b7"
_WORD = r"\pL\pM\p{Nd}_"
TAG_CHARACTERS = _WORD + _JOINERS

# As on Mastodon, a joiner does not end a tag. Hebrew's geresh does, since it changes the letter before it.
_TAG = rf"^(?P<tag>[\pL\p{{Nd}}_](?:[{TAG_CHARACTERS}]*[{_WORD}\x{{5F3}}])?)"
_AFTER_TAG = rf"(?s)[^{TAG_CHARACTERS}].*"
# Matches a word with a # inside it. Tags that follow each other match first, as a group that can be kept.
_TAGS_OR_WORD = rf"((?:#[{TAG_CHARACTERS}]+)+)|[\pL\p{{Nd}}_]\pM*(?:#[{TAG_CHARACTERS}]*)+"
_CHANNEL = r"<#[A-Z0-9]+(\|[^<>]*)?>"  # as Slack and Discord mention one
_WIDE_SIGN = "\N{FULLWIDTH NUMBER SIGN}"


def hashtags(texts: pa.Array) -> pa.Array:
    """For each text, the list of its distinct hashtags, folded.

    A tag has a letter, and its # is not inside a word, though it may follow another tag.

    >>> hashtags(pa.array(["#Rain, #rain", None, "example.org/a#b F#m #1"])).to_pylist()
    [['rain'], [], []]
    """
    texts = texts.cast(pa.large_string()).fill_null("")
    if (text_bytes(texts)[0] == _WIDE_SIGN.encode()[0]).any():
        texts = pc.replace_substring(texts, _WIDE_SIGN, "#")
    data, offsets, signs, rows = _signs(texts)
    # Only a # that follows something other than a space can be inside a URL or a word.
    glued = np.zeros(len(texts), bool)
    glued[rows[(data[signs - 1] > ord(" ")) & (signs > offsets[rows])]] = True
    if glued.any():
        some = pc.replace_substring_regex(texts.filter(glued), f"{URL}|{_CHANNEL}", " ")
        some = pc.replace_substring_regex(some, _TAGS_OR_WORD, r" \1 ")
        data, offsets, signs, rows = _signs(pc.replace_with_mask(texts, glued, some))

    ends = np.minimum(_word_ends(data, signs + 1), offsets[rows + 1])
    cuts = np.append(np.column_stack([signs + 1, ends]), len(data))
    pieces = pa.LargeStringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), pa.py_buffer(data))
    words = pc.ascii_lower(pieces.take(np.arange(0, len(pieces), 2))).dictionary_encode()
    tags = words.dictionary
    if pc.any(foreign := pc.invert(pc.string_is_ascii(tags))).as_py():
        # In scripts with no spaces a piece runs on to the post's end. Cutting it first leaves far fewer.
        cut = pc.replace_substring_regex(tags.filter(foreign), _AFTER_TAG, "").dictionary_encode()
        found = pc.struct_field(pc.extract_regex(cut.dictionary, _TAG), "tag").fill_null("")
        folded = pa.array(map(fold, found.to_pylist()), tags.type).take(cut.indices)
        tags = pc.replace_with_mask(tags, foreign, folded)
    tags = pc.if_else(pc.match_substring_regex(tags, r"\pL"), tags, "").dictionary_encode()
    return _lists(rows, tags.indices.to_numpy()[words.indices.to_numpy()], tags.dictionary, len(texts))


def folded_tags(lists: pa.Array) -> pa.Array:
    """A platform's own lists of tags, spelled as `hashtags` spells them."""
    coded = lists.flatten().fill_null("").dictionary_encode()
    tags = pa.array(
        [fold(tag).strip().removeprefix("#") for tag in coded.dictionary.to_pylist()], pa.string()
    )
    return pa.ListArray.from_arrays(list_starts(lists), tags.take(coded.indices))


def list_starts(lists: pa.Array) -> NDArray[np.int64]:
    """Where each list starts among the flattened items, and where the last one ends."""
    return np.append(0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum())


def merge_lists(*lists: pa.Array) -> pa.Array:
    """For each row, the distinct names that any of the arrays of lists gives it. An empty name is none."""
    names = pa.concat_arrays([one.flatten().cast(pa.large_string()) for one in lists]).dictionary_encode()
    rows = np.concatenate([np.repeat(np.arange(len(one)), np.diff(list_starts(one))) for one in lists])
    return _lists(rows, names.indices.to_numpy(), names.dictionary, len(lists[0]))


def _lists(rows: NDArray[Any], codes: NDArray[Any], names: pa.Array, size: int) -> pa.Array:
    """`size` lists, which hold the distinct `names` that the pairs of `rows` and `codes` give them."""
    pairs = np.sort((rows << 32 | codes)[codes != pc.index(names, "").as_py()])
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    starts = np.append(0, np.bincount(pairs >> 32, minlength=size).cumsum())
    return pa.ListArray.from_arrays(starts, pa.DictionaryArray.from_arrays(pairs.astype(np.int32), names))


def text_bytes(texts: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The bytes of an array of large strings, and the offset of each string among them."""
    _, starts, content = texts.buffers()
    offsets = np.frombuffer(starts, np.int64, len(texts) + 1, 8 * texts.offset)
    return np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def may_contain(texts: pa.Array, *needles: bytes) -> NDArray[np.bool_]:
    """For large strings, true wherever one holds any of the needles in either case, and seldom elsewhere.

    A search of all the bytes at once is many times quicker than one in each text.
    """
    (data, offsets), found = text_bytes(texts), np.zeros(len(texts), bool)
    for needle in needles:  # none ends in a letter
        ends = np.flatnonzero(data == needle[-1])
        for back, byte in enumerate(needle[-2::-1], 1):
            ends = ends[data.take(ends - back, mode="clip") | 32 == byte | 32]
        found[np.searchsorted(offsets, ends, "right") - 1] = True
    return found


def _signs(texts: pa.Array) -> tuple[NDArray[Any], ...]:
    """The bytes of all the texts, the offset of each text and of each #, and the text that each # is in."""
    data, offsets = text_bytes(texts)
    signs = np.flatnonzero(data == ord("#"))
    return data, offsets, signs, np.searchsorted(offsets, signs, "right") - 1


def _word_ends(data: NDArray[np.uint8], starts: NDArray[np.int64]) -> NDArray[np.int64]:
    """From each start, the first byte that is ASCII and no letter, digit or underscore."""
    ends, going, width = starts.copy(), np.arange(len(starts)), 16
    while len(going):
        padded = np.concatenate([data, np.zeros(width, np.uint8)])
        windows = np.ndarray(len(data) + 1, f"V{width}", padded, strides=(1,))
        ahead = windows[ends[going]].view(np.uint8).reshape(-1, width)
        letter, digit = (ahead | 32) - ord("a") < 26, ahead - ord("0") < 10  # bytes wrap round below 0
        in_word = letter | digit | (ahead == ord("_")) | (ahead > 127)
        length = in_word.argmin(axis=1)
        goes_on = (length == 0) & in_word[:, 0]
        ends[going] += np.where(goes_on, width, length)
        going, width = going[goes_on], 2 * width
    return ends
