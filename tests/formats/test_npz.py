"""Which arrays of an .npz are the vectors and the words, and integers that may be bits."""

import numpy as np
import pytest
import zarr

import abtt
from support.tables import assert_reads_as, make_table

VECTORS = make_table(12, 8)[1]
IDS = np.arange(12) * 7 + 2**60
TEXTS = np.array(list("abcdefghijkl"))


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "a.npz", vectors=VECTORS, **arrays)
    return tmp_path / "a.npz"


@pytest.mark.parametrize("member", [None, "vectors"])
@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"ids": IDS}, IDS),
        ({"arr_0": IDS.astype("u8"), "labels": IDS % 2}, IDS),
        ({"year": IDS % 100, "doc_id": IDS}, IDS),
        ({"texts": TEXTS.astype(object), "ids": IDS}, IDS),
        ({"titles": TEXTS[::-1], "ids": TEXTS}, TEXTS),
        ({"names": TEXTS, "counts": IDS}, TEXTS),
    ],
)
def test_the_array_that_names_the_rows(tmp_path, member, arrays, words):
    expected = [str(word).encode() for word in words]
    assert_reads_as(saved(tmp_path, **arrays), (expected, VECTORS), member=member)


@pytest.mark.parametrize(
    ("arrays", "warning"),
    [
        ({"words": TEXTS.astype(object), "rank": IDS}, "pickled objects in 'words.npy'"),
        ({"a": IDS, "b": IDS}, "could be its words ('a.npy', 'b.npy')"),
        ({"labels": IDS}, "has no words"),
        ({"queries": VECTORS[:3], "query_ids": IDS[:3]}, "has no words"),
    ],
)
def test_rows_are_numbered_in_doubt(tmp_path, caplog, arrays, warning):
    numbers = [b"%d" % row for row in range(12)]
    assert_reads_as(saved(tmp_path, **arrays), (numbers, VECTORS), member="vectors")
    assert warning in caplog.text


@pytest.mark.parametrize("other", [VECTORS, np.ones(8), 3])
def test_a_matrix_is_not_picked_from_among_other_things(tmp_path, other):
    with pytest.raises(abtt.InputError, match="member="):
        abtt.open(saved(tmp_path, other=other))


@pytest.mark.parametrize("dtype", ["u1", "i1", "i8", ">u4", "f4"])
@pytest.mark.parametrize("name", ["a.npy", "a.npz", "shards", "a.zarr"])
def test_integers_may_be_packed_bits(tmp_path, caplog, name, dtype):
    packed = np.packbits(np.tile(VECTORS, 3) > 0, axis=1).astype(dtype)
    (tmp_path / "shards").mkdir()
    np.save(tmp_path / "shards/0.npy", packed)
    np.save(tmp_path / "a.npy", packed)
    np.savez(tmp_path / "a.npz", packed)
    if name == "a.zarr":
        zarr.save_array(tmp_path / name, packed)
    abtt.open(tmp_path / name)
    assert ("packed bits" in caplog.text) == (dtype != "f4")
