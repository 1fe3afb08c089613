"""The hashtags of many posts at once.

A pattern run on every post would cost as much as all the rest of ingest. So array operations cut out what
follows each #, up to the first ASCII character that cannot be in a word, and the pattern sees only the
distinct pieces that are not plain ASCII.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.trends.topics import URL, fold

_LETTER = r"\pL\p{Nd}_"
# Persian and Indic words hold zero-width joiners.
_TAG = rf"^(?P<tag>[{_LETTER}](?:[\x{{200C}}\x{{200D}}]?[{_LETTER}\pM])*)"
_AFTER_TAG = rf"(?s)[^{_LETTER}\pM\x{{200C}}\x{{200D}}].*"
_ENTITY = r"&(amp;)?#(\d+|[xX][0-9a-fA-F]+);"
_WIDE_SIGN = "\N{FULLWIDTH NUMBER SIGN}"


def hashtags(texts: pa.Array) -> pa.Array:
    """For each text, the list of its distinct hashtags, folded.

    >>> hashtags(pa.array(["#Rain, #rain", None, "example.org/a#b"])).to_pylist()
    [['rain'], [], []]
    """
    texts = texts.cast(pa.large_string()).fill_null("")
    data, offsets, signs, rows = _signs(texts)
    # Only a # that follows something other than a space can be part of a URL or an entity.
    glued = np.zeros(len(texts), bool)
    glued[rows[(data[signs - 1] > ord(" ")) & (signs > offsets[rows])]] = True
    if glued.any():
        glued[glued] = pc.match_substring_regex(texts.filter(glued), r"[/&]|[wW]\.")
    if has_glued := glued.any():
        cleaned = pc.replace_substring_regex(texts.filter(glued), f"{URL}|{_ENTITY}", " ")
        texts = pc.replace_with_mask(texts, glued, cleaned)
    if may_be_wide := (data == _WIDE_SIGN.encode()[0]).any():
        texts = pc.replace_substring(texts, _WIDE_SIGN, "#")
    if has_glued or may_be_wide:
        data, offsets, signs, rows = _signs(texts)

    ends = np.minimum(_word_ends(data, signs + 1), offsets[rows + 1])
    cuts = np.append(np.column_stack([signs + 1, ends]), len(data))
    pieces = pa.LargeStringArray.from_buffers(len(cuts) - 1, pa.py_buffer(cuts), pa.py_buffer(data))
    words = pc.ascii_lower(pieces.take(np.arange(0, len(pieces), 2))).dictionary_encode()
    tags, codes = words.dictionary, words.indices.to_numpy()
    if pc.any(foreign := pc.invert(pc.string_is_ascii(tags))).as_py():
        # In scripts with no spaces a piece runs on to the post's end. Cutting it first leaves far fewer.
        cut = pc.replace_substring_regex(tags.filter(foreign), _AFTER_TAG, "").dictionary_encode()
        found = pc.struct_field(pc.extract_regex(cut.dictionary, _TAG), "tag").fill_null("")
        folded = pa.array(map(fold, found.to_pylist()), tags.type).take(cut.indices)
        words = pc.replace_with_mask(tags, foreign, folded).dictionary_encode()
        tags, codes = words.dictionary, words.indices.to_numpy()[codes]

    pairs = np.sort((rows << 32 | codes)[codes != pc.index(tags, "").as_py()])
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    starts = np.append(0, np.bincount(pairs >> 32, minlength=len(texts)).cumsum())
    return pa.ListArray.from_arrays(starts, pa.DictionaryArray.from_arrays(pairs.astype(np.int32), tags))


def _signs(texts: pa.Array) -> tuple[NDArray[Any], ...]:
    """The bytes of all the texts, the offset of each text and of each #, and the text that each # is in."""
    _, starts, content = texts.buffers()
    offsets = np.frombuffer(starts, np.int64, len(texts) + 1, 8 * texts.offset)
    data, offsets = np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]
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
