"""Jobs that an earlier release has just finished on this disk, where files go by their times."""

import shutil
from functools import cache

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import result_of
from support.lakes import documents, write_lake
from support.releases import Release
from support.tables import content_of, glove_text, make_table, read, word2vec_binary

TABLE = WORDS, VECTORS = make_table(500, 12)
SINCE_RELEASE_1 = [
    "run source.bin out.zarr",
    "run source.txt out.npy -D 2 --dtype float16 --chunk-rows 64 --normalize --limit 400",
    "run source.bin out.parquet --method whiten --dim 4 --counts counts.txt --skip-bad-rows",
    "convert source.bin out.vec.gz --replace-whitespace _ --keep-zero-rows",
    "run parts out.bin --weights rank --fit-rows 300",
    "fit source.bin source.txt out.npz --method pvn",
    "apply t.npz source.bin out.safetensors",
]
SINCE_RELEASE_2 = [
    "run source.zarr out.bin --lengths sif --counts counts.txt",
    "run lake out.parquet --keep-columns --transform t.npz",
    "run lake/day=*/*.parquet out.d/ --incremental",
    "run source.zarr out.zarr --transform t.npz --keep-versions 2",
]
NIGHTLY = [
    f"run lake out.d/ --transform t.npz --incremental{x}" for x in ("", " --keep-versions 2")
]
JOBS = {1: SINCE_RELEASE_1, 2: SINCE_RELEASE_1 + SINCE_RELEASE_2 + NIGHTLY}


def write_inputs(folder):
    (folder / "source.bin").write_bytes(word2vec_binary(*TABLE))
    (folder / "source.txt").write_bytes(glove_text(*TABLE))
    (folder / "counts.txt").write_bytes(b"".join(b"%s %d\n" % (w, len(w)) for w in WORDS))
    for name in ("parts/part-0.parquet", "source.zarr"):
        abtt.save(abtt.Embeddings(*TABLE), folder / name)
    (folder / "parts/_SUCCESS").touch()
    write_lake(folder / "lake", documents(VECTORS[:300]))
    abtt.fit(VECTORS).save(folder / "t.npz")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """Gives the folder in which a release did a job."""

    @cache
    def folders(release):
        found = {job: tmp_path_factory.mktemp("job") for job in JOBS[release]}
        for folder in found.values():
            shutil.copytree(inputs, folder, dirs_exist_ok=True)
        jobs = [(folder, job) for job, folder in found.items()]
        Release(release, tmp_path_factory.mktemp("release")).run(jobs)
        return found

    write_inputs(inputs := tmp_path_factory.mktemp("inputs"))
    return lambda release, job: folders(release)[job]


@pytest.mark.parametrize(
    ("release", "job"), [(n, job) for n in JOBS for job in JOBS[n] if job not in NIGHTLY]
)
def test_it_is_a_no_op_with_the_same_values(finished, release, job):
    folder, words = finished(release, job), job.split()
    dest = folder / next(word for word in words if word.startswith("out."))
    before = content_of(dest)
    assert result_of(*words, cwd=folder)["status"] == "already-done"
    assert content_of(dest) == before

    result_of(*job.replace("out.", "new.").split(), cwd=folder)
    new = dest.with_name(dest.name.replace("out.", "new."))
    if dest.suffix == ".npz":
        old, now = (abtt.Transform.load(path).apply(VECTORS) for path in (dest, new))
    else:
        (old_words, old), (new_words, now) = read(dest), read(new)
        assert old_words == new_words
    np.testing.assert_allclose(now, old, atol=2e-3 if "float16" in job else 1e-5)


@pytest.mark.parametrize("job", NIGHTLY)
def test_a_data_set_is_updated_without_rewriting_its_parts(finished, job):
    folder = finished(2, job)

    def files():
        found = (path.stat() for path in folder.glob("out.d/**/day=[123]/*.parquet"))
        return {(status.st_ino, status.st_mtime_ns) for status in found}

    before = files()
    assert result_of(*job.split(), cwd=folder)["status"] == "already-done"
    pq.write_table(documents(VECTORS[300:], 300), folder / "lake/day=3/part-1.parquet")
    record = result_of(*job.split(), cwd=folder)
    assert record["parts"] == {"read": 1, "written": 1, "kept": 3, "removed": 0}
    assert len(before) == 3 and before < files() and len(files()) == 4
    expected = abtt.Transform.load(folder / "t.npz").apply(VECTORS)
    np.testing.assert_allclose(read(folder / "out.d")[1], expected, atol=1e-5)
    assert result_of("verify", folder / "out.d")["chunks"] == 4
