"""Hashtags cut out by array operations, beside a walk through each text."""

import random
import unicodedata
from itertools import takewhile

import pyarrow as pa

from firstsight.storage.trends.text.hashtags import hashtags
from firstsight.storage.trends.text.topics import fold


def walked(text):
    def is_mark(sign):
        return unicodedata.category(sign)[0] == "M"

    tags, (before, *rests) = set(), text.replace("\uff03", "#").split("#")
    for rest in rests:
        tag = "".join(takewhile(lambda sign: sign.isalnum() or sign == "_" or is_mark(sign), rest))
        last = "".join(sign for sign in before if not is_mark(sign))[-1:]
        is_in_word = last.isalnum() or last == "_"
        if not is_in_word and any(map(str.isalpha, tag)) and not is_mark(tag[0]):
            tags.add(fold(tag))
        # A # that follows a tag, or a word with a # in it, is what the one before it was.
        before = before if tag == rest else rest
    return tags


def test_random_texts_give_the_tags_that_a_walk_finds():
    pieces = [*"###  aZ_9@[`{!\n\uff03\u00c9\u00df\u0301\u5929\u3001\U0001f600", "q" * 15, "\u0416" * 40]
    choose = random.Random(0)
    texts = ["".join(choose.choices(pieces, k=choose.randrange(12))) for _ in range(3000)]
    for start, stop in [(0, 3000), (1000, 2000), *((n, n + 1) for n in range(200))]:
        found = hashtags(pa.array(texts)[start:stop]).to_pylist()
        assert [sorted(tags) for tags in found] == [sorted(walked(text)) for text in texts[start:stop]]


def test_a_tag_ends_with_its_text_however_long_that_is():
    texts = ["#" + "a" * 100_000, "b #", "c", None]
    assert hashtags(pa.array(texts)).to_pylist() == [["a" * 100_000], [], [], []]
    assert hashtags(pa.array([None], pa.string())).to_pylist() == [[]]
