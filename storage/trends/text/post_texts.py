"""Posts' texts as their authors wrote them, without what APIs and exports did to them."""

import html
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from firstsight.storage.trends.text.hashtags import TAG_CHARACTERS, may_contain

# A text that was cut ends in an ellipsis, and perhaps in links to the rest.
_TO_THE_REST = r"\s*(?:https?://|www\.|\w[\w.-]*\.[a-z]{2,}/)\S*|\s*\(cont\)|\s*(?i:(?:see|read|show) more)"
_CUT = rf"…(?:{_TO_THE_REST})*\s*$"
_TAG = rf"[#\x{{FF03}}][{TAG_CHARACTERS}]*"
# People also end a whole tag with three full stops, so those need a further sign that the text was cut.
_DOTS_BEFORE_LINK = rf"({_TAG})\.\.\.((?:{_TO_THE_REST})+\s*)$"
_LENGTH_LIMITS = pa.array([140, 280])  # Twitter's
_QUOTES = {"'": "[\u2018\u2019]", '"': "[\u201c\u201d]"}
_BYTES = r"""(?s)^b['"](.*)['"]$"""  # as Python prints an encoded text
_HTML = r"</(p|a|span|div)>|<br ?/?>"
# Mastodon puts a span between a # and its word, and ends the link before the ellipsis of a tag that was cut.
_INSIDE_TAG = r"</?span[^>]*>|</a>(…|\.\.\.)"
_ENTITY = r"&(?:amp;)*(#?\w+;)"
_ESCAPES = r"(?:\\(?:u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}))+|(?:\\x[0-9a-f]{2})+"


class RestoredTexts(NamedTuple):
    """Texts, which of them were cut short, and which were cut inside a word that starts with a #."""

    texts: pa.Array
    is_cut: pa.Array
    is_cut_in_tag: pa.Array


def restore_texts(texts: pa.Array) -> RestoredTexts:
    """Undo HTML, entities, written escapes and curly quotes, and drop a hashtag that was cut short.

    >>> restore_texts(pa.array([r"B&amp;B\\n#rain #fes\\u2026"])).texts.to_pylist()
    ['B&B #rain …']
    """
    texts = texts.cast(pa.large_string()).fill_null("")
    # Few posts need any of this. Curly quotes and the ellipsis all start with the byte E2 in UTF-8.
    suspect = may_contain(texts, b"&", b"<", b"\\", b"\xe2", b"...")
    none = pa.array(np.zeros(len(texts), bool))
    if not suspect.any():
        return RestoredTexts(texts, none, none)
    some = pc.replace_substring_regex(texts.filter(suspect), r"\\[nrt]", " ")
    if (is_html := pc.match_substring_regex(some, _HTML)).true_count:
        joined = pc.replace_substring_regex(some.filter(is_html), _INSIDE_TAG, r"\1")
        some = pc.replace_with_mask(some, is_html, pc.replace_substring_regex(joined, "<[^<>]*>", " "))
    some = pc.replace_substring(some, "&amp; ", "& ")
    if (escaped := pc.match_substring_regex(some, f"{_ENTITY}|\\\\")).true_count:
        undone = pa.array(map(_unescape, some.filter(escaped).to_pylist()), some.type)
        some = pc.replace_with_mask(some, escaped, undone)
    for plain, curly in _QUOTES.items():
        some = pc.replace_substring_regex(some, curly, plain)
    is_limited = pc.or_(pc.starts_with(some, "RT @"), pc.is_in(pc.utf8_length(some), _LENGTH_LIMITS))
    dotted = pc.and_(is_limited, pc.ends_with(some, "..."))
    some = pc.if_else(dotted, pc.utf8_replace_slice(some, -3, 1 << 30, "…"), some)
    some = pc.replace_substring_regex(some, _DOTS_BEFORE_LINK, r"\1…\2")
    cut = pc.match_substring_regex(some, _CUT)
    is_cut, short = pc.replace_with_mask(none, suspect, cut), some.filter(cut)
    in_tag = pc.replace_with_mask(none, is_cut, pc.match_substring_regex(short, rf"{_TAG}\S*{_CUT}"))
    some = pc.replace_with_mask(some, cut, pc.replace_substring_regex(short, _TAG + _CUT, "…"))
    return RestoredTexts(pc.replace_with_mask(texts, suspect, some), is_cut, in_tag)


def _unescape(text: str) -> str:
    """Some feeds escape their entities twice."""
    text = re.sub(_ESCAPES, _decode, re.sub(_BYTES, r"\1", text))
    text = re.sub(r"""\\(['"/])""", r"\1", text)
    return re.sub(_ENTITY, lambda entity: html.unescape(f"&{entity[1]}"), text)


def _decode(escapes: re.Match[str]) -> str:
    """Python writes UTF-8 a byte at a time, and JSON writes UTF-16."""
    units = escapes[0].encode().decode("unicode_escape")
    if escapes[0][1] == "x":
        return units.encode("latin-1").decode(errors="replace")
    return pair_surrogates(units)


def pair_surrogates(text: str) -> str:
    """Join the halves of UTF-16 pairs, which escapes give apart. A lone half becomes U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
