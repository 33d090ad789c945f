"""The contract that every kind of destination keeps, on a disk and on S3."""

import itertools
import json
import posixpath
from contextlib import suppress

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

import abtt
from abtt.jobs import run as execute
from abtt.storage import objects, system
from support.lakes import vector_column
from support.servers import storage_options
from support.tables import all_but_the_top, make_table

OLD, NEW = (make_table(rows, 4, seed)[1] for seed, rows in enumerate((24, 12)))
# The name of each kind of destination, and the options that ask for it.
KINDS = {
    "file": ("out.bin", {}),
    "file with words beside it": ("out.npy", {}),
    "table as text": ("out.csv", {}),
    "store": ("out.zarr", {}),
    "data set": ("out/", {"in_place": True}),
    "Delta table": ("out", {"to_format": "delta"}),
    "model": ("out", {"to_format": "model"}),
    "versions": ("out.zarr", {"keep_versions": 1}),
}


def write_parts(folder, rows):
    for start in range(0, len(rows), 12):
        words = [f"w{row}" for row in range(start, start + 12)]
        table = pa.table({"word": words, "embedding": vector_column(rows[start : start + 12])})
        pq.write_table(table, folder / f"{start}.parquet")


def write_model(folder, rows):
    save_file({"embeddings": rows}, folder / "model.safetensors")
    vocabulary = {"type": "WordLevel", "vocab": {f"w{row}": row for row in range(len(rows))}}
    (folder / "tokenizer.json").write_text(json.dumps({"model": vocabulary}))
    (folder / "config.json").write_text(json.dumps({"model_type": "model2vec"}))


class Place:
    """A destination, and an old and a new source for it."""

    def __init__(self, kind, sources, root, storage):
        self._sources, self._root, self._storage = sources, root, storage
        self._name, self._options = KINDS[kind]
        self.needs_overwrite = "keep_versions" not in self._options
        self.fs = fsspec.url_to_fs(root, use_listings_cache=False, **storage or {})[0]
        for name, rows in (("old", OLD), ("new", NEW)):
            (sources / name).mkdir()
            (write_model if kind == "model" else write_parts)(sources / name, rows)

    @property
    def dest(self):
        return f"{self._root}/{self._name}"

    def run(self, source, **options):
        options |= self._options | {"chunk_rows": 16, "storage_options": self._storage}
        return abtt.run(self._sources / source, self.dest, 1, **options)["status"]

    def holds(self):
        """Whose result a reader gets, or None if it is refused."""
        try:
            found = np.asarray(abtt.open(self.dest, storage_options=self._storage))
        except abtt.AbttError as error:
            assert "damaged" not in str(error)
            return None
        name, rows = ("old", OLD) if len(found) == len(OLD) else ("new", NEW)
        np.testing.assert_allclose(found, all_but_the_top(rows, 1), atol=1e-5)
        with suppress(abtt.TemporaryError):  # on S3, its receipt follows it
            transform = abtt.Transform.load(self.dest, storage_options=self._storage)
            np.testing.assert_allclose(transform.apply(rows), found, atol=1e-5)
        return name

    def litter(self):
        names = self.fs.find(self._root)
        return [n for n in names if "abtt-work" in n or posixpath.splitext(n)[1] == ".partial"]


def case(kind, where):
    """A test on S3 takes seconds, so the usual run has only one kind there."""
    marks = pytest.mark.exhaustive if where == "s3" and kind != "file" else ()
    return pytest.param((kind, where), id=f"{kind}-{where}", marks=marks)


@pytest.fixture(params=[case(kind, where) for kind in KINDS for where in ("disk", "s3")])
def place(request, tmp_path):
    kind, where = request.param
    if where == "disk":
        return Place(kind, tmp_path, (tmp_path / "results").as_posix(), None)
    bucket = request.getfixturevalue("bucket")
    return Place(kind, tmp_path, bucket.url("results"), storage_options(bucket.env))


class Stopped(BaseException):
    pass


def stop_commit(patch, nth):
    """As it is about to make its nth change to the storage."""
    changes, publish = itertools.count(), execute.publish

    def counting(change):
        def counted(*arguments):
            if next(changes) >= nth:
                raise Stopped
            return change(*arguments)

        return counted

    def stopping(*arguments):
        with pytest.MonkeyPatch.context() as inner:
            for module, name in ((system, "replace"), (objects, "copy"), (objects, "delete_if")):
                inner.setattr(module, name, counting(getattr(module, name)))
            publish(*arguments)

    patch.setattr(execute, "publish", stopping)


def test_a_job_is_done_once_and_replaced_only_when_asked(place):
    assert place.run("old", dry_run=True) == "planned"
    assert not place.fs.exists(place.dest)
    assert [place.run("old"), place.run("old", overwrite=True)] == ["done", "already-done"]
    if place.needs_overwrite:
        with pytest.raises(abtt.DestinationExistsError, match="another source"):
            place.run("new")
    assert place.holds() == "old"
    assert place.run("new", overwrite=True) == "done"
    assert (place.holds(), place.litter()) == ("new", [])


def test_a_folder_of_the_users_is_never_replaced(place):
    place.fs.makedirs(place.dest, exist_ok=True)
    place.fs.pipe_file(own := posixpath.join(place.dest, "thesis.txt"), b"years of work")
    with pytest.raises(abtt.DestinationExistsError):
        place.run("new", overwrite=True)
    assert place.fs.cat_file(own) == b"years of work"


def test_a_commit_that_stops_at_any_change_leaves_no_mixture_and_resumes(place):
    """Each try gets one change further than the last, from wherever that one stopped."""
    place.run("old")
    for nth in itertools.count():
        with pytest.MonkeyPatch.context() as patch:
            stop_commit(patch, nth)
            try:
                place.run("new", overwrite=True)
                break
            except Stopped:
                assert place.holds() in ("old", "new", None)
    assert nth
    assert (place.holds(), place.run("new"), place.litter()) == ("new", "already-done", [])
