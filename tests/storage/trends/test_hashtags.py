"""Hashtags cut out by array operations, beside a walk through each text."""

import random
import unicodedata

import pyarrow as pa

from firstsight.storage.trends.hashtags import hashtags
from firstsight.storage.trends.topics import fold


def walked(text):
    tags = set()
    for rest in text.replace("\uff03", "#").split("#")[1:]:
        tag = ""
        for letter in rest:
            if not (letter.isalnum() or letter == "_" or (tag and unicodedata.category(letter)[0] == "M")):
                break
            tag += letter
        tags.add(fold(tag))
    return tags - {""}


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
