"""A job that runs every night: frozen transforms, updates, gates and versions."""

import json
import os
import shutil
import signal
import threading
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import abtt
from support.cli import cli, result_of
from support.forked import fork, run_killed
from support.lakes import documents, plain_rows
from support.servers import storage_options
from support.systems import needs_signals
from support.tables import all_but_the_top, content_of, make_table, read, word2vec_binary

VECTORS = make_table(4000, 12)[1]
OTHER_MODEL = make_table(300, 12, seed=5)[1]
REFIT = {"method": "abtt", "incremental": True, "refit": True}
RELEASED = Path(__file__).parents[1] / "fixtures"


class Lake:
    """A source and its results, on a disk or on S3."""

    def __init__(self, root, options):
        self.root, self.options, self.parts = root, options, {}
        self.fs = fsspec.url_to_fs(
            root, use_listings_cache=False, **options.get("storage_options", {})
        )[0]

    def put(self, day, vectors, **form):
        self.parts[day] = table = documents(vectors, 1000 * day, **form)
        pq.write_table(table, out := pa.BufferOutputStream())
        if "://" not in self.root:
            self.fs.makedirs(f"{self.root}/lake/day={day}", exist_ok=True)
        self.fs.pipe_file(f"{self.root}/lake/day={day}/part.parquet", out.getvalue().to_pybytes())

    def add(self, day, **form):
        self.put(day, VECTORS[300 * day : 300 * day + 300], **form)

    def remove(self, day):
        del self.parts[day]
        self.fs.rm(f"{self.root}/lake/day={day}", recursive=True)

    def arguments(self, dest="clean/"):
        return f"{self.root}/lake", f"{self.root}/{dest}"

    def run(self, dest="clean/", **options):
        return abtt.run(*self.arguments(dest), **options, **self.options)

    def result(self, dest="clean"):
        path = self.fs._strip_protocol(f"{self.root}/{dest}")
        if self.fs.exists(f"{path}/current.json"):
            path += "/" + json.loads(self.fs.cat_file(f"{path}/current.json"))["path"]
        return ds.dataset(path, filesystem=self.fs, partitioning="hive").to_table().sort_by("id")

    def assert_is_fresh(self, transform=None):
        """As NumPy would give it from the parts that are there now."""
        found, source = self.result(), pa.concat_tables(self.parts[d] for d in sorted(self.parts))
        assert found.select(["id", "text"]).equals(source.select(["id", "text"]))
        rows, mapped = ([r for r in plain_rows(t["embedding"]) if r] for t in (source, found))
        rows = np.float32(rows)
        expected = transform.apply(rows) if transform else all_but_the_top(rows, 1)
        np.testing.assert_allclose(mapped, expected, atol=1e-5)


@pytest.fixture
def lake(tmp_path):
    lake = Lake(str(tmp_path), {})
    for day in range(3):
        lake.add(day)
    return lake


def counts(record):
    return tuple(record["parts"][key] for key in ("read", "written", "kept", "removed"))


@pytest.mark.parametrize(
    ("place", "versions"),
    [
        ("disk", None),
        ("disk", 2),
        pytest.param("s3", None, marks=pytest.mark.exhaustive),
        pytest.param("s3", 2, marks=pytest.mark.exhaustive),
    ],
)
@needs_signals
def test_a_week(tmp_path, request, place, versions):
    lake = Lake(str(tmp_path), {})
    if place == "s3":
        bucket = request.getfixturevalue("bucket")
        lake = Lake(bucket.url("week"), {"storage_options": storage_options(bucket.env)})
    saved = f"{lake.root}/t.npz"
    lake.add(0, nulls={4})
    lake.add(1)
    first = lake.run(components=1, save_transform=saved, keep_versions=versions)
    frozen = abtt.Transform.load(saved, **lake.options)
    nightly = {"transform": saved, "incremental": True, "max_drift": 0.5, "keep_versions": versions}
    nightly["in_place"] = place == "s3" and not versions

    def night(expected):
        record = lake.run(**nightly)
        assert counts(record) == expected
        assert record["transform"]["id"] == first["transform"]["id"]
        assert (record["words"], record["null_vectors"]) == (300 * len(lake.parts), 0 in lake.parts)
        lake.assert_is_fresh(frozen)
        return record

    lake.add(2)
    assert night((1, 1, 2, 0))["drift"]["rows"] == 300
    lake.fs.pipe_file(f"{lake.root}/lake/_SUCCESS", b"")
    assert lake.run(**nightly)["status"] == "already-done"
    lake.put(1, VECTORS[-300:])
    night((1, 1, 2, 0))

    lake.add(3)
    lake.remove(0)
    kill = (
        "abtt.publish.dataset:DatasetDestination.seal"  # the parts are in, and the manifest is not
    )
    (killed := fork(run_killed, kill, *lake.arguments(), **nightly, **lake.options)).join(120)
    assert killed.exitcode == -signal.SIGKILL
    night((1, 1, 2, 1))

    before = lake.result()
    lake.put(4, OTHER_MODEL)
    with pytest.raises(abtt.InputError, match=r"drift score of 300 row\(s\) is .* is 0.5"):
        lake.run(**nightly)
    assert lake.result().equals(before)
    lake.remove(4)
    lake.remove(1)
    night((0, 0, 2, 1))
    lake.run("fresh/", transform=saved)
    assert lake.result().equals(lake.result("fresh"))


def test_a_first_night_is_told_to_fit_and_a_dry_run_counts_the_parts(lake, tmp_path):
    job = ("run", *lake.arguments(), "--transform", tmp_path / "t.npz", "--incremental")
    assert "make it once with: abtt fit" in cli(*job, code=65).stderr
    lake.run(components=1, save_transform=tmp_path / "t.npz")
    lake.add(3)
    lake.remove(0)
    assert "1 to write, 2 to keep, 1 to remove" in cli(*job, "--dry-run").stdout
    assert len(lake.result()) == 900


def test_a_refit_reads_only_new_parts_for_its_fit(lake, tmp_path):
    assert counts(lake.run(**REFIT)) == (3, 3, 0, 0)
    lake.add(7)
    record = lake.run(**REFIT)
    assert counts(record) == (1, 4, 0, 0)
    assert record["drift"]["rows"] == 300 and 0 < record["angle_to_previous"] < 10
    lake.assert_is_fresh()
    lake.remove(1)
    assert counts(lake.run(**REFIT)) == (2, 3, 0, 1)
    lake.assert_is_fresh()
    assert len(list(tmp_path.glob(".clean.abtt-kept/*/*/*.rows"))) == 2
    lake.put(8, OTHER_MODEL[:20])
    with pytest.raises(abtt.InputError, match="drift score of 20 row"):
        lake.run(**REFIT, max_drift=1)
    lake.remove(8)
    shutil.rmtree(tmp_path / ".clean.abtt-kept")
    lake.add(9)
    assert counts(lake.run(**REFIT)) == (4, 4, 0, 0)
    lake.assert_is_fresh()


@needs_signals
@pytest.mark.parametrize(
    "kill", ["abtt.jobs.run.publish", "abtt.publish.dataset:DatasetDestination.seal"]
)
def test_the_first_fit_that_is_kept_is_that_of_a_night_that_finished(lake, kill):
    nightly = {"method": "abtt", "incremental": True}
    (killed := fork(run_killed, kill, *lake.arguments(), **nightly)).join(120)
    assert killed.exitcode == -signal.SIGKILL
    lake.add(3)
    lake.run(**nightly)
    lake.assert_is_fresh()
    lake.add(4)
    assert counts(lake.run(**nightly)) == (1, 1, 4, 0)
    lake.assert_is_fresh(abtt.fit(VECTORS[:1200], 1))


def test_a_first_fit_that_was_deleted_is_not_replaced_unasked(lake, tmp_path):
    lake.run(method="abtt", incremental=True)
    before = lake.result()
    [kept] = tmp_path.rglob("*.npz")
    kept.unlink()
    lake.add(3)
    with pytest.raises(abtt.UsageError, match="transform is gone"):
        lake.run(method="abtt", incremental=True)
    assert lake.result().equals(before)
    lake.run(**REFIT)
    lake.assert_is_fresh()


def test_kept_moments_stay_small(lake, tmp_path, monkeypatch):
    monkeypatch.setattr("abtt.jobs.incremental.MOMENTS_ALLOWANCE", 0)
    for day in range(3, 12):
        lake.put(day, VECTORS[day : day + 2])
        lake.run(**REFIT)
    kept, data = (
        sum(f.stat().st_size for f in tmp_path.glob(p)) for p in (".clean*/*/*/*.rows", "lake/*/*")
    )
    assert kept < 0.12 * data
    lake.assert_is_fresh()


def test_an_update_never_mixes_two_transforms(lake, tmp_path):
    for count in (1, 2):
        abtt.fit(VECTORS, count).save(tmp_path / f"{count}.npz")
    lake.run(transform=tmp_path / "1.npz", incremental=True)
    lake.add(3)
    with pytest.raises(abtt.DestinationExistsError):
        lake.run(transform=tmp_path / "2.npz", incremental=True)
    assert counts(lake.run(transform=tmp_path / "2.npz", incremental=True, overwrite=True))[2] == 0
    lake.assert_is_fresh(abtt.fit(VECTORS, 2))


def test_an_update_from_another_table_needs_overwrite(lake, tmp_path):
    abtt.fit(VECTORS, 1).save(tmp_path / "t.npz")
    nightly = {"transform": tmp_path / "t.npz", "incremental": True}
    lake.run(**nightly)
    for day in range(3):
        lake.put(day, VECTORS[day::7])
    assert counts(lake.run(**nightly)) == (3, 3, 0, 0)

    (other := Lake(str(tmp_path / "other"), {})).add(5)
    places = other.arguments()[0], lake.arguments()[1]
    with pytest.raises(abtt.DestinationExistsError, match="another source"):
        abtt.run(*places, **nightly)
    lake.assert_is_fresh(abtt.fit(VECTORS, 1))

    lake.add(3)
    moved = (tmp_path / "lake").rename(tmp_path / "moved")
    assert counts(abtt.run(moved, places[1], **nightly)) == (1, 1, 3, 0)
    assert counts(abtt.run(*places, **nightly, overwrite=True)) == (1, 1, 0, 4)


def test_an_update_follows_the_versions_of_its_source(lake, tmp_path):
    for day in (3, 4):
        lake.add(day)
        lake.run(components=1, keep_versions=2)
        record = abtt.run(tmp_path / "clean", f"{tmp_path}/next/", 0, incremental=True, refit=True)
    assert record["words"] == len(lake.result("next")) == 1500


def test_an_update_mends_a_lost_part_and_takes_an_empty_one(lake, tmp_path):
    lake.run(components=1, save_transform=tmp_path / "t.npz")
    (tmp_path / "clean/day=1/part.parquet").unlink()
    assert counts(lake.run(transform=tmp_path / "t.npz", incremental=True)) == (1, 1, 2, 0)
    lake.put(3, VECTORS[:0])
    lake.run(transform=tmp_path / "t.npz", incremental=True)
    lake.assert_is_fresh(abtt.Transform.load(tmp_path / "t.npz"))
    assert result_of("verify", tmp_path / "clean")["chunks"] == 4


@pytest.mark.exhaustive
def test_requests_do_not_grow_with_the_old_parts(bucket, proxy, tmp_path):
    abtt.fit(VECTORS, 1).save(tmp_path / "t.npz")
    made = []
    for parts in (2, 6):
        lake = Lake(bucket.url(str(parts)), {"storage_options": storage_options(proxy.env)})
        for day in range(parts):
            lake.add(day)
        lake.run(transform=tmp_path / "t.npz")
        lake.add(9)
        proxy.requests.clear()
        lake.run(transform=tmp_path / "t.npz", incremental=True, in_place=True)
        made.append(sum("lock" not in request.target for request in proxy.requests))
    assert made[1] <= made[0]


@needs_signals
def test_a_result_is_never_without_its_transform(source, table, tmp_path):
    dest, saved = tmp_path / "out.parquet", tmp_path / "t.npz"
    first = abtt.run(source, dest, save_transform=saved)
    np.testing.assert_array_equal(abtt.Transform.load(saved).apply(table[1]), read(dest)[1])
    assert abtt.run(source, dest, save_transform=saved)["status"] == "already-done"
    saved.unlink()
    assert abtt.run(source, dest, save_transform=saved)["transform"] == first["transform"]

    old, kill = saved.read_bytes(), "abtt.jobs.run.publish"
    fork(run_killed, kill, source, dest, 2, save_transform=saved, overwrite=True).join(120)
    assert (tmp_path / ".t.npz.previous").read_bytes() == old
    with pytest.raises(abtt.DestinationExistsError, match="another transform"):
        abtt.run(source, tmp_path / "b.bin", 3, save_transform=saved)
    with pytest.raises(abtt.DestinationExistsError, match="would change the source"):
        abtt.run(source, tmp_path / "b.bin", save_transform=source, overwrite=True)
    assert not (tmp_path / "b.bin").exists()


SHRUNK = np.vstack([np.full((5, 12), np.nan), VECTORS[:100] * 0.2 + 0.8 * VECTORS.mean(0)])


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_refused_part_stays_refused_among_good_ones(lake, tmp_path, is_frozen):
    transform = abtt.fit(VECTORS, 1) if is_frozen else None
    nightly = {"incremental": True, "max_drift": 0.5, "skip_bad_rows": True}
    if is_frozen:
        transform.save(tmp_path / "t.npz")
        nightly["transform"] = tmp_path / "t.npz"
    else:
        nightly |= REFIT
    lake.run(**nightly)
    before = lake.result()
    lake.put(3, SHRUNK)
    with pytest.raises(abtt.InputError, match=r"drift score of 100 row.*day=3/part.parquet"):
        lake.run(**nightly)
    lake.add(4)
    lake.add(5)
    with pytest.raises(abtt.InputError, match=r"1 file\(s\) alone .*day=3/part.parquet"):
        lake.run(**nightly)
    assert lake.result().equals(before)
    lake.remove(3)
    assert lake.run(**nightly)["drift"]["rows"] == 600
    lake.assert_is_fresh(transform)


def test_a_whole_table_is_warned_of_a_file_that_lies_far_out(lake, tmp_path):
    abtt.fit(VECTORS, 1).save(tmp_path / "t.npz")
    lake.put(3, SHRUNK)
    record = lake.run(transform=tmp_path / "t.npz", max_drift=0.5, skip_bad_rows=True)
    [warning] = [text for text in record["warnings"] if "--max-drift" in text]
    assert "1 file(s)" in warning and "day=3/part.parquet" in warning


def test_job_files_for_every_command(source, table, tmp_path):
    jobs = {
        "fit": 'source = ["source.bin"]\ndest = "t.npz"\ncomponents = 2',
        "apply": 'transform = "t.npz"\nsource = "source.bin"\ndest = "a.npy"\nmax_drift = 0.01',
        "run": 'transform = "t.npz"\nsource = "source.bin"\ndest = "b.npy"',
        "convert": 'source = "b.npy"\ndest = "c.bin"\nmin_rows = 500',
    }
    for command, text in jobs.items():
        (tmp_path / "job.toml").write_text(text)
        cli(command, "--config", tmp_path / "job.toml")
    for name in ("a.npy", "c.bin"):
        np.testing.assert_allclose(
            read(tmp_path / name)[1], all_but_the_top(table[1], 2), atol=1e-5
        )


def test_gates_say_what_they_measured(source, table, tmp_path):
    abtt.run(source, dest := tmp_path / "out.zarr")
    before, (words, vectors) = content_of(dest), table
    source.write_bytes(word2vec_binary(words[:3], vectors[:3]))
    said = cli("run", source, dest, "--overwrite", "--min-rows", 100, code=65).stderr
    assert "3 vector(s), and --min-rows is 100" in said
    spoiled = np.where(np.arange(500)[:, None] % 5, vectors, np.nan)
    for content in (word2vec_binary(words, spoiled), word2vec_binary(*table)[:20_000]):
        source.write_bytes(content)
        with pytest.raises(abtt.InputError, match=r"of the 500 rows read were dropped"):
            abtt.run(source, dest, overwrite=True, skip_bad_rows=True, max_dropped=0.1)
    source.write_bytes(word2vec_binary(words, 3 * vectors))
    with pytest.raises(abtt.InputError, match="drift score"):
        abtt.run(source, dest, overwrite=True, max_drift=0.5)
    assert content_of(dest) == before


@pytest.mark.parametrize("suffix", [".bin", ".zarr"])
def test_drift_is_numpys(tmp_path, suffix):
    old, new = VECTORS[:500].astype(float), 1.2 * VECTORS[500:800].astype(float)
    abtt.fit(old, 2).save(tmp_path / "t.npz")
    abtt.save(abtt.Embeddings(list(map(str, range(300))), new), source := tmp_path / f"new{suffix}")
    drift = abtt.run(source, tmp_path / "a.npy", transform=tmp_path / "t.npz")["drift"]
    before, after = old - old.mean(axis=0), new - old.mean(axis=0)
    top = np.linalg.svd(before, full_matrices=False)[2][:2]
    spread = [np.sqrt((x**2).sum(axis=1).mean()) for x in (before, after)]
    share = [((x @ top.T) ** 2).sum() / (x**2).sum() for x in (before, after)]
    shift, scale, removed = (
        np.linalg.norm(after.mean(axis=0)) / spread[0],
        spread[1] / spread[0],
        share[1] / share[0],
    )
    score = max(shift, abs(np.log(scale)), abs(np.log(removed)) / 2)
    expected = {"rows": 300, "mean_shift": shift, "scale": scale, "removed_variance": removed}
    assert drift == pytest.approx(expected | {"score": score}, rel=1e-4)


def test_a_transform_of_release_1_applies_with_no_drift(tmp_path):
    job = (RELEASED / "format-1/table.zarr", tmp_path / "a.zarr")
    old = RELEASED / "format-1/whiten.npz"
    with pytest.raises(abtt.UsageError, match="drift is unknown"):
        abtt.run(*job, transform=old, max_drift=1)
    assert abtt.run(*job, transform=old)["drift"] is None


def test_close_eigenvalues_and_a_turned_fit_are_warned_of(tmp_path):
    rows = np.linalg.qr(np.random.default_rng(0).normal(size=(2000, 4)))[0]
    for scales in ([3, 2.99, 1, 1], [2.99, 3.02, 1, 1]):
        np.save(tmp_path / "a.npy", rows * scales)
        record = abtt.run(tmp_path / "a.npy", tmp_path / "out.zarr", 1, overwrite=True)
        assert any("eigenvalues 1 and 2 differ by only" in text for text in record["warnings"])
    assert record["angle_to_previous"] > 80
    assert "not comparable" in record["warnings"][-1]


@pytest.mark.parametrize("name", ["out.zarr", "out.vec.gz", "out.npy", "out/"])
def test_versions(source, tmp_path, name):
    dest, folder, words = f"{tmp_path}/{name}", tmp_path / name, read(source)[0]
    for seed in range(3):
        source.write_bytes(word2vec_binary(words, make_table(500, 12, seed)[1]))
        record = abtt.run(source, dest, keep_versions=2)
    assert abtt.run(source, dest, keep_versions=2)["status"] == "already-done"
    _, older, newer = sorted(os.listdir(folder))
    assert (older[:7], newer) == ("v000002", record["version"])
    for seed in (2, 1):
        expected = all_but_the_top(make_table(500, 12, seed)[1], 1)
        np.testing.assert_allclose(read(folder)[1], expected, atol=1e-5)
        shutil.copy(folder / older / "current.json", folder)  # going back
    assert abtt.Transform.load(folder / older / "transform.npz").method == "abtt"
    with pytest.raises(abtt.DestinationExistsError):
        abtt.run(source, dest, overwrite=True)
    with pytest.raises(abtt.DestinationExistsError, match="would change the source"):
        abtt.run(folder, dest, keep_versions=2)


def test_versions_never_take_over_another_result(source, tmp_path):
    abtt.run(source, tmp_path / "out.zarr")
    with pytest.raises(abtt.DestinationExistsError, match="not a folder of versions"):
        abtt.run(source, tmp_path / "out.zarr", keep_versions=2, overwrite=True)


@pytest.mark.parametrize("place", ["disk", pytest.param("s3", marks=pytest.mark.exhaustive)])
def test_a_reader_always_gets_one_whole_version(tmp_path, request, place):
    dest, options = tmp_path / "out.zarr", {}
    if place == "s3":
        bucket = request.getfixturevalue("bucket")
        dest, options = bucket.url("out.zarr"), {"storage_options": storage_options(bucket.env)}

    def write(number):
        table = abtt.Embeddings(list("abcdef"), np.full((6, 2), number))
        abtt.save(table, dest, keep_versions=4, chunk_rows=2, **options)

    write(0)
    writer, seen = threading.Thread(target=lambda: [write(n) for n in range(1, 7)]), set()
    writer.start()
    while (is_writing := writer.is_alive()) or 6 not in seen:
        [number] = np.unique(read(dest, **options)[1])
        seen.add(number)
        assert is_writing or number == 6
    assert len(seen) > 1


def test_a_half_published_data_set_is_not_read(lake, tmp_path):
    lake.run(components=1)
    (tmp_path / "clean/_SUCCESS").unlink()
    assert len(abtt.open(tmp_path / "clean")) == 900
    (tmp_path / ".clean.abtt-work").mkdir()
    (tmp_path / ".clean.abtt-work/publishing").touch()
    with pytest.raises(abtt.TemporaryError, match="is being replaced"):
        abtt.open(tmp_path / "clean")
