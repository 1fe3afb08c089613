"""Finding a vector for each class name."""

import bz2
import gzip

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.io import savemat

from firstsight import InputError
from firstsight.storage.images.class_vectors import class_vectors

WORDS = {
    "the": [9, 9, 9],
    "Cat": [7, 7, 7],
    "cat": [1, 0, 0.5],
    "lawn": [0, 2, 0],
    "mower": [0, 0, 4],
    "NA": [3, 2, 1],
}
NAMES, EXPECTED = ["cat", "Lawn Mower", "NA"], [[1, 0, 0.5], [0, 1, 2], [3, 2, 1]]
TEXT = "".join(f"{word} {' '.join(map(str, vector))}\n" for word, vector in WORDS.items()).encode()
TABLE = pd.DataFrame(WORDS.values(), pd.Index(WORDS, name="Class"), ["furry", "big", "loud"])


def binary(end):
    return b"6 3\n" + b"".join(
        f"{w} ".encode() + np.array(v, "<f4").tobytes() + end for w, v in WORDS.items()
    )


FILES = {
    "glove.txt": TEXT,
    "header.vec": b"6 3\n" + TEXT.replace(b"\n", b" \n"),
    "windows.txt": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n\r\n"),
    "tabs.txt": TEXT.replace(b" ", b"\t"),
    "spaces.txt": b"boeing 747 1 1 1\n. . . 1 2 3\ncat food 5 5 5\n" + TEXT,
    "glove.txt.gz": gzip.compress(TEXT),
    "glove.txt.bz2": bz2.compress(TEXT),
    "glove.txt.zst": pa.compress(TEXT, "zstd", asbytes=True),
    "word2vec.bin": binary(b"\n"),
    "word2vec.bin.gz": gzip.compress(binary(b"")),
    "attributes.csv": TABLE.to_csv().encode(),
    "unnamed.csv": TABLE.rename_axis(None).to_csv().encode(),
    "numbered.csv": TABLE.reset_index().to_csv().encode(),
    "trailing.csv": TABLE.to_csv(lineterminator=",\n").encode(),
    "german.csv": TABLE.to_csv(sep=";", decimal=",").encode(),
    "attributes.parquet": TABLE.to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_vectors(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    np.testing.assert_array_equal(class_vectors(tmp_path / name, NAMES), EXPECTED)


@pytest.mark.parametrize("token", ["lawn_mower", "Lawn Mower", "lawn-mower", "lawn+mower", "lawnmower"])
def test_the_whole_name_in_any_spelling_beats_its_words(tmp_path, token):
    (tmp_path / "words.txt").write_bytes(TEXT + f"{token} 5 6 7\n".encode())
    assert class_vectors(tmp_path / "words.txt", ["lawn_mower", "Lawn Mower"]).tolist() == [[5, 6, 7]] * 2


def test_a_benchmarks_attribute_file_has_a_column_per_class(tmp_path):
    names = np.array([["killer+whale"], ["ox"]], object)
    savemat(tmp_path / "att_splits.mat", {"allclasses_names": names, "att": [[1, 2], [3, 4]]})
    assert class_vectors(tmp_path / "att_splits.mat", ["ox", "killer whale"]).tolist() == [[2, 4], [1, 3]]


def test_the_real_attribute_file_gives_unit_vectors(data):
    vectors = class_vectors(data / "words" / "awa2_att_splits.mat", ["Grizzly Bear", "zebra"])
    assert vectors.shape == (2, 85)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1)


def test_one_error_lists_every_name_without_a_vector_and_suggests_others(tmp_path):
    (tmp_path / "words.txt").write_bytes(TEXT)
    missing = ["mowers", "lawn chair", *(f"zebra{number}" for number in range(9))]
    with pytest.raises(InputError) as error:
        class_vectors(tmp_path / "words.txt", ["cat", *missing])
    assert all(f'"{name}"' in str(error.value) for name in missing)
    assert '"mowers" (close: "mower"), "lawn chair" (close: "lawn")' in str(error.value)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("w.txt", b"", "is empty"),
        ("w.txt", b"<html><body>Not found</body></html>", "line 1.* is not a word and its numbers"),
        ("w.txt", TEXT + b"dog 1", 'line 7: "dog" is not followed by 3 numbers'),
        ("w.txt", TEXT.replace(b"0.5", b"x"), 'line 3: "cat" is not followed by 3 numbers'),
        ("w.txt", b"9 3\n" + TEXT, "announces 9 words and holds 6"),
        ("w.txt", TEXT.replace(b"1 0 0.5", b"0 0 0"), '"cat" is all zeros'),
        ("w.txt", TEXT.replace(b"0.5", b"nan"), '"cat" is all zeros, or has gaps'),
        ("w.txt.gz", gzip.compress(TEXT)[:-12], "cut short"),
        ("w.bin", binary(b"\n")[:-5], "announces 6 words and holds 5"),
        ("w.csv", b"class,a,b\ncat,1,yes\n", 'line 2: "yes" in "b"'),
        ("w.csv", b"class,a,b\ncat,1,2\ncat,1,3\n", 'different rows for "cat"'),
        ("w.pkl", b"\x80\x04", "pickled"),
    ],
)
def test_a_broken_file_is_refused_by_name(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        class_vectors(tmp_path / name, NAMES)
