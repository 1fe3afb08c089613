"""The short cut to a text's letters gives what splitting it gives."""

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from firstsight.storage.trends.text.words import SplitTexts, letters

PIECES = [
    "Fire",
    "7",
    " ",
    "\n",
    "\0",
    ".",
    ":",
    "_",
    "#",
    "RT: ",
    "WWW.a",
    "a.org/b",
    "@ann",
    "<b>",
    "É",
    "…",
]


@given(st.lists(st.none() | st.lists(st.sampled_from(PIECES), max_size=4).map("".join), min_size=1))
def test_letters_are_those_of_split_texts(texts):
    texts = pa.array(["Left out", *texts], pa.large_string())[1:]
    assert letters(texts).to_pylist() == SplitTexts(texts).letters().to_pylist()


def test_no_texts_have_no_letters():
    assert letters(pa.array([], pa.string())).to_pylist() == []
