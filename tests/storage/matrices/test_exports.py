"""Features, series and word vectors as other tools export them."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from firstsight import InputError
from firstsight.images import ingest
from firstsight.storage.files.locations import Location
from firstsight.storage.images.class_vectors import class_vectors
from firstsight.storage.matrices.features import ColumnOptions, scan_features
from firstsight.storage.matrices.labels import read_labels
from firstsight.storage.matrices.series import LabelHints, scan_series

from support.dump_files import save

VALUES = [[0.5, -2.0], [1.25, 3.0], [0.0, 8.0]]


def features(path):
    (rows,) = scan_features(Location.of(path), ColumnOptions(), list)
    return rows


@pytest.mark.parametrize(
    ("attributes", "data", "values"),
    [
        (
            ["a REAL", "'b c' numeric", "kind {7, 'a b'}"],
            "1,?,7\n% note\n3, 4, 'a b'",
            [[[1, np.nan]], [[3, 4]]],
        ),
        (["Class {7,'a b'}", "id string", "a real"], "7,'x,y',1\n'a b',z,3", [[[1]], [[3]]]),
        (
            ["x relational\n@attribute t0 real\n@attribute t1 real\n@end x", "y {7,'a b'}"],
            "'1,2\\n3,4',7\n'5,6\\n7,8','a b'",
            [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
        ),
    ],
)
def test_arff_says_which_attribute_is_the_label(tmp_path, attributes, data, values):
    header = "".join(f"@ATTRIBUTE {line}\n" for line in attributes)
    file = save(tmp_path / "x_TRAIN.arff", f"% by hand\n@relation x\n{header}\n@data\n{data}\n")
    (rows,) = scan_series(Location.of(file), LabelHints(), list)
    assert rows.labels.tolist() == ["7", "a b"]
    np.testing.assert_array_equal(rows.values, values)


def test_arff_under_another_name_is_not_taken_for_csv(tmp_path):
    with pytest.raises(InputError, match="ARFF"):
        features(save(tmp_path / "x.txt", "@relation x\n@attribute a real\n@data\n1,2\n3,4\n"))


@pytest.mark.parametrize("kind", ["F16", "F32", "BF16"])
def test_safetensors_are_read_unless_cut_short(tmp_path, kind):
    values = np.array(VALUES, "<f2" if kind == "F16" else "<f4")
    content = (values.view("<u2")[:, 1::2] if kind == "BF16" else values).tobytes()
    header = {
        "__metadata__": {"format": "pt"},
        "labels": {"dtype": "U8", "shape": [3], "data_offsets": [0, 3]},
        "embeddings": {"dtype": kind, "shape": [3, 2], "data_offsets": [3, 3 + len(content)]},
    }
    # A length of 384 starts with the same byte as a pickle.
    whole = (384).to_bytes(8, "little") + json.dumps(header).ljust(384).encode() + bytes([4, 5, 4]) + content
    (file := tmp_path / "f.safetensors").write_bytes(whole)
    assert (features(file).values.tolist(), features(file).labels.tolist()) == (VALUES, ["4", "5", "4"])
    file.write_bytes(whole[:-1])
    with pytest.raises(InputError, match="cut short"):
        features(file)


@pytest.mark.parametrize(("paths", "ids"), [("abc", ["a", "b", "c"]), ([None] * 3, None), ("aab", None)])
def test_hugging_face_labels_have_their_names_and_images_their_paths(tmp_path, paths, ids):
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    images = pa.array([{"bytes": b"\xff", "path": path} for path in paths], kind)
    info = {"info": {"features": {"label": {"names": ["red\u00a0fox", "owl"], "_type": "ClassLabel"}}}}
    table = pa.table(
        {"image": images, "label": [1, -1, 0], "emb": VALUES}, metadata={"huggingface": json.dumps(info)}
    )
    pq.write_table(table, file := tmp_path / "f.parquet")
    rows = features(file)
    assert (rows.values.tolist(), rows.ids is not None and rows.ids.tolist()) == (VALUES, ids or False)
    assert (
        rows.labels.tolist()
        == read_labels(Location.of(file), None, None)[1].tolist()
        == ["owl", "", "red fox"]
    )


@pytest.mark.parametrize(
    "form",
    [
        "tensor([[{}, {}]], device='cuda:0', grad_fn=<Add>)",
        "[np.float32({}), np.float32({})]",
        "array([{},\n  {}], dtype=float32)",
    ],
)
def test_printed_vectors_are_read_if_they_are_whole(tmp_path, form):
    text = "id,embedding\n" + "".join(f'{n},"{form.format(*row)}"\n' for n, row in enumerate(VALUES))
    assert features(save(tmp_path / "f.csv", text)).values.tolist() == VALUES
    with pytest.raises(InputError, match=r'line \d.*"\.\.\." in place of most numbers'):
        features(save(tmp_path / "f.csv", text + '3,"[1. ... 2.]"\n'))


def test_a_vector_may_be_a_batch_of_one(tmp_path):
    pq.write_table(pa.table({"embedding": [[row] for row in VALUES]}), tmp_path / "f.parquet")
    assert features(tmp_path / "f.parquet").values.tolist() == VALUES


def test_shards_of_ids_and_labels_go_with_their_dumps_by_number(tmp_path):
    for n in (1, 2, 10):
        save(tmp_path / f"meta/{n:03}.csv", "path,label\n" + "".join(f"{n}_{k},c{n}\n" for k in range(n)))
        np.save(tmp_path / f"emb_{n}.npy", np.full((n, 2), n + 0.5))
    stored = ingest(tmp_path, ids=str(tmp_path / "meta"), labels=str(tmp_path / "meta/*.csv"))
    for name, label, (value, _) in zip(
        *(stored[key].values for key in ("image", "label", "feature")), strict=True
    ):
        assert f"c{name.split('_')[0]}" == label == f"c{int(value)}"
    save(tmp_path / "meta/001.csv", "path\na\nb\n")
    with pytest.raises(InputError, match=r"001.csv has 2 ids for the 1 images in .*emb_1.npy"):
        ingest(tmp_path, ids=str(tmp_path / "meta"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ((793712314).to_bytes(4, "little") + bytes(20), r"fastText model.*\.vec"),
        (pickle.dumps({"cat": [1.0]}), "pickle.*save_word2vec_format"),
        (b"2 1\n/c/af/kat 1\n/c/en/cat 2\n", "ConceptNet URIs"),
    ],
)
def test_a_file_that_is_not_plain_word_vectors_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "words.bin").write_bytes(content)
    with pytest.raises(InputError, match=message):
        class_vectors(tmp_path / "words.bin", ["cat"])
