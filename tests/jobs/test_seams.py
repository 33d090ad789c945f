"""Places where two features meet. A run is disturbed only through the system or the server."""

import gzip
import os

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli
from support.lakes import documents
from support.models import contents
from support.nights import VECTORS, Nights, outcome
from support.proxy import s3_error
from support.servers import storage_options
from support.systems import needs_links
from support.tables import make_table, read, word2vec_binary

OTHER_MODEL = make_table(4000, 8, seed=5)[1]


@pytest.fixture
def once_started(monkeypatch):
    """Calls a function when the next run makes its first folder: it has looked at its inputs."""

    def arrange(function):
        mkdir = os.mkdir

        def first_mkdir(*arguments, **options):
            monkeypatch.setattr(os, "mkdir", mkdir)
            function()
            mkdir(*arguments, **options)

        monkeypatch.setattr(os, "mkdir", first_mkdir)

    return arrange


def downstream(nights, source, **options):
    if not (second := nights.folder / "second.npz").exists():
        abtt.fit(VECTORS, 2).save(second)
    job = {"transform": second, "incremental": True} | options
    return outcome(source, f"{nights.folder}/out/", **job)


@pytest.mark.parametrize(
    ("source", "job"),
    [
        ("clean", {}),
        ("clean", {"transform": None, "method": "abtt", "refit": True}),
        ("clean/*.parquet", {}),
        ("clean/*.parquet", {"incremental": False, "overwrite": True}),
        ("cl*/*.parquet", {"incremental": False, "overwrite": True}),
    ],
    ids=["frozen", "refitted", "glob", "glob, whole", "glob of folders"],
)
def test_a_half_published_source_is_refused(tmp_path, monkeypatch, source, job):
    nights, replace = Nights(tmp_path), os.replace
    nights.run()
    assert downstream(nights, tmp_path / source, **job)[0] == 0
    before = contents(tmp_path / "out")

    def stop_at_the_last_part(staged, target):
        if str(target) == str(nights.dest / "e.parquet"):
            raise KeyboardInterrupt
        replace(staged, target)

    for name in "de":
        nights.put(name)
    (nights.raw / "a.parquet").unlink()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", stop_at_the_last_part)
        patch.setattr("abtt.publish.commit.has_hard_links", lambda _: False)
        nights.run(in_place=True)
    assert downstream(nights, tmp_path / source, **job)[0] == 75
    assert contents(tmp_path / "out") == before

    assert nights.run()[0] == 0
    assert downstream(nights, tmp_path / source, **job)[1]["words"] == 120


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", ["mid", "mid/*.parquet"])
def test_a_half_published_source_on_s3_is_refused(tmp_path, bucket, proxy, source):
    nights, on_s3 = Nights(tmp_path), {"storage_options": storage_options(proxy.env)}
    abtt.run(nights.raw, bucket.url("mid/"), 1, **on_s3)
    assert downstream(nights, bucket.url(source), **on_s3)[0] == 0
    before = contents(tmp_path / "out")

    nights.put("d")
    proxy.intercept = lambda request: (
        request.changes and request.key == "mid/d.parquet" and s3_error(403, "AccessDenied")
    )
    assert (
        outcome(nights.raw, bucket.url("mid/"), 1, overwrite=True, in_place=True, **on_s3)[0] != 0
    )
    assert downstream(nights, bucket.url(source), **on_s3)[0] == 75
    assert contents(tmp_path / "out") == before


@pytest.fixture
def versions(tmp_path):
    """The second of two versions, and a night that shares its parts and removes the first."""
    nights = Nights(tmp_path, keep_versions=2)

    def night(name):
        nights.put(name)
        return nights.dest / nights.run()[1]["version"]

    night("d")
    return nights, night("e"), lambda: night("f")


def test_a_job_downstream_of_versions_keeps_its_parts(versions):
    nights, _, next_night = versions
    downstream(nights, nights.dest)
    next_night()
    _, record = downstream(nights, nights.dest)
    assert record["parts"] == {"read": 1, "written": 1, "kept": 5, "removed": 0}


def test_a_new_version_does_not_disturb_a_reader_of_the_last(versions, once_started, tmp_path):
    _, version, next_night = versions
    once_started(next_night)
    code, record = outcome(version, f"{tmp_path}/out/", 1)
    assert code == 0, record
    assert record["words"] == 150 and len(read(version.parent)[1]) == 180


def test_a_finished_job_on_an_old_version_stays_finished(versions, tmp_path):
    _, version, next_night = versions
    abtt.run(version, f"{tmp_path}/out/", 1)
    next_night()
    assert abtt.run(version, f"{tmp_path}/out/", 1)["status"] == "already-done"


def test_a_part_that_is_changed_with_its_time_restored_is_noticed(tmp_path):
    """As `cp -p` leaves it. Sharing parts between versions must not cost this check."""
    nights, part = Nights(tmp_path), tmp_path / "raw/a.parquet"
    layout = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    pq.write_table(documents(VECTORS[:30]), part, **layout)
    nights.run()
    before = part.stat()
    pq.write_table(documents(VECTORS[30:60]), part, **layout)
    os.utime(part, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert part.stat().st_size == before.st_size
    assert nights.run_as_from_scratch()[0] == 0


@pytest.mark.parametrize("replaced_by", ["a plain run", "a frozen transform"])
@pytest.mark.parametrize(("model", "code"), [(OTHER_MODEL, 0), (VECTORS, 65)], ids=["new", "old"])
def test_drift_is_measured_from_the_result_that_is_there(tmp_path, replaced_by, model, code):
    nights = Nights(tmp_path, "refitted")
    nights.run()
    for name in "abc":
        nights.put(name, vectors=OTHER_MODEL, rows=200)
    abtt.fit(OTHER_MODEL, 1).save(new := tmp_path / "new.npz")
    frozen = {"transform": new, "incremental": True}
    job = {"method": "abtt"} if replaced_by == "a plain run" else frozen
    assert outcome(nights.raw, f"{nights.dest}/", overwrite=True, **job)[0] == 0
    nights.put("d", vectors=model, rows=200)
    assert nights.run(max_drift=0.5)[0] == code


@needs_links
@pytest.mark.parametrize("dest", ["out/", "out.zarr"])
@pytest.mark.parametrize("role", ["transform", "counts", "source"])
def test_work_done_while_a_link_was_turned_is_not_reused(tmp_path, once_started, role, dest):
    words = [f"w{row}" for row in range(90)]
    for name, vectors, power in (("a", VECTORS, 0), ("b", OTHER_MODEL, 4)):
        abtt.fit(vectors, 1).save(tmp_path / f"{name}.transform")
        counts = (f"{word} {(row + 1) ** power}\n" for row, word in enumerate(words))
        (tmp_path / f"{name}.counts").write_text("".join(counts))
        abtt.save(abtt.Embeddings(words, vectors[:90]), tmp_path / f"{name}.source/0.parquet")
    link = tmp_path / "link"

    def turn_to(name):
        link.unlink(missing_ok=True)
        link.symlink_to(tmp_path / f"{name}.{role}")

    def run(dest):
        job = {
            "source": tmp_path / "a.source",
            "overwrite": True,
            "word_column": "word",
            role: link,
        }
        return outcome(job.pop("source"), f"{tmp_path}/{dest}", **job)[0]

    turn_to("a")
    once_started(lambda: turn_to("b"))
    assert run(dest) in (0, 75)
    assert link.resolve().stem == "b"
    turn_to("a")
    assert run(dest) == run(f"fresh-{dest}") == 0
    np.testing.assert_array_equal(read(tmp_path / dest)[1], read(tmp_path / f"fresh-{dest}")[1])


def test_a_wide_stream_is_inspected_whole_after_a_fit_on_its_first_rows(tmp_path):
    """Over 1,024 dimensions, a stream's moments are taken in a pass of their own."""
    vectors = np.float32(np.random.default_rng(0).normal(size=(600, 1100)))
    vectors[100:] += 1
    data = word2vec_binary([b"w%d" % row for row in range(600)], vectors)
    (tmp_path / "wide.bin.gz").write_bytes(gzip.compress(data, 1))
    found = abtt.inspect(tmp_path / "wide.bin.gz", fit_rows=100, components=0)
    for name, rows in (("before", vectors), ("after", vectors - vectors[:100].mean(axis=0))):
        expected = np.linalg.norm(rows.mean(axis=0)), np.linalg.norm(rows, axis=1).mean()
        assert (found[name]["mean_norm"], found[name]["average_norm"]) == pytest.approx(
            expected, rel=1e-4
        )


def test_a_store_whose_replacement_stopped_is_not_called_damaged(source, bucket, proxy):
    store, on_s3 = bucket.url("out.zarr"), {"storage_options": storage_options(proxy.env)}
    abtt.run(source, store, **on_s3)
    proxy.intercept = lambda request: (
        request.method == "DELETE"
        and request.key == "out.zarr/manifest.json"
        and s3_error(403, "AccessDenied")
    )
    assert outcome(source, store, 2, overwrite=True, **on_s3)[0] != 0
    proxy.intercept = lambda request: None
    for command in (("verify", store), ("run", store, source.with_name("next.bin"))):
        done = cli(*command, env=proxy.env, code=None)
        assert "damaged" not in done.stderr
        assert done.returncode == 75, done.stderr
    assert abtt.run(source, store, 2, overwrite=True, **on_s3)["status"] == "done"
    cli("verify", store, env=proxy.env)


@pytest.mark.parametrize("way", ["frozen", "refitted"])
@pytest.mark.parametrize(
    ("kind", "skip_bad_rows", "code"),
    [
        ("all null", False, 0),
        ("all NaN", True, 0),
        ("all NaN", False, 65),
        ("empty", False, 0),
        ("empty, untyped", False, 0),
        ("narrower", False, 65),
        ("wider", True, 0),
    ],
)
def test_a_night_with_one_odd_part(tmp_path, way, kind, skip_bad_rows, code):
    nights = Nights(tmp_path, way, skip_bad_rows=skip_bad_rows)
    nights.run()
    nights.put("d", kind)
    found, said = nights.run_as_from_scratch()
    assert found == code
    assert found == 0 or "d.parquet" in str(said)


@pytest.mark.parametrize("kind", ["empty", "empty, untyped", "all null", "all NaN"])
def test_a_part_without_vectors_is_written_once(tmp_path, kind):
    nights = Nights(tmp_path, skip_bad_rows=True)
    nights.put("d", kind)
    nights.run()
    nights.put("e")
    _, record = nights.run_as_from_scratch()
    assert [record["parts"][key] for key in ("read", "written", "removed")] == [1, 1, 0]
