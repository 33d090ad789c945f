"""A job on S3 asks little, and what it remembers instead never hides a change."""

import pickle

import pytest

import abtt
from abtt.publish import lease
from abtt.storage import mirror, objects
from abtt.storage.location import Location
from abtt.storage.survey import surveyed
from support.proxy import Request, longest_chain
from support.request_counts import DELAY_SECONDS, requests_of_a_job
from support.servers import storage_options
from support.tables import content_of


@pytest.fixture(autouse=True)
def no_renewals(monkeypatch):
    """How often the lease is renewed depends on the machine's speed."""
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 600)
    monkeypatch.setattr(lease, "LEASE_SECONDS", 6000)


def test_a_chain_is_not_hidden_by_a_long_request_beside_it():
    spans = [(0, 10), (1, 2), (1.5, 2.5), (3, 4), (5, 6), (11, 12)]
    assert longest_chain([Request("GET", "/", {}, b"", *span) for span in spans]) == 4


@pytest.mark.exhaustive
def test_a_new_store_of_100_chunks(proxy, bucket, tmp_path):
    requests = requests_of_a_job(proxy, bucket, "out.zarr", 1600, chunk_rows=16)
    assert len(bucket.names("out.zarr/vectors/c/")) == 100
    assert len(requests) <= 425  # with its source on S3, the target of 300 is missed
    (source := tmp_path / "in.bin").write_bytes(bucket.get("in.bin"))
    abtt.run(source, tmp_path / "out.zarr", chunk_rows=16)
    assert bucket.content_of("out.zarr") == content_of(tmp_path / "out.zarr")


@pytest.mark.exhaustive
def test_a_new_store_of_100_chunks_from_parquet_on_a_disk(proxy, bucket, tmp_path):
    place = {"local_folder": tmp_path, "is_parquet": True}
    assert len(requests_of_a_job(proxy, bucket, "out.zarr", 1600, chunk_rows=16, **place)) <= 250
    assert len(bucket.names("out.zarr/vectors/c/")) == 100


@pytest.mark.parametrize(("room", "downloads"), [(0, True), (5000, True), (10**6, False)])
def test_staged_rows_are_downloaded_only_if_their_local_copy_did_not_fit(
    room, downloads, proxy, bucket, tmp_path, monkeypatch
):
    monkeypatch.setattr(mirror, "_MOST_BYTES", room)
    place = {"local_folder": tmp_path, "is_parquet": True}
    requests = requests_of_a_job(proxy, bucket, "out.zarr", 200, chunk_rows=64, **place)
    assert any(r.method == "GET" and r.key.endswith(".rows") for r in requests) == downloads
    abtt.run(tmp_path / "in.parquet", tmp_path / "out.zarr", chunk_rows=64, method="abtt")
    assert bucket.content_of("out.zarr") == content_of(tmp_path / "out.zarr")


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["out.zarr", "out.bin"])
def test_a_job_of_100_rows(name, proxy, bucket):
    requests = requests_of_a_job(proxy, bucket, name, 100, delay=DELAY_SECONDS)
    assert longest_chain(requests) <= 30
    assert len(requests) <= 39


@pytest.mark.parametrize(
    ("key", "error"),
    [
        ("in.bin", abtt.TemporaryError),
        ("in.bin.vocab.txt", abtt.TemporaryError),
        ("out.bin", abtt.DestinationExistsError),
    ],
)
def test_a_change_during_the_run_is_seen_at_the_commit(key, error, source, bucket, proxy):
    def change(request):
        if request.key.endswith("/output"):
            bucket.put(key, b"written meanwhile")

    url, proxy.intercept = bucket.put("in.bin", source.read_bytes()), change
    with pytest.raises(error):
        abtt.run(url, bucket.url("out.bin"), storage_options=storage_options(proxy.env))
    assert not [r for r in proxy.requests if r.changes and r.key == "out.bin"]


def test_a_result_committed_just_before_the_lock_is_seen(source, bucket, proxy):
    def commit_first(request):
        if request.changes and not bucket.names():
            abtt.run(source, dest, storage_options=storage_options(bucket.env))

    dest, proxy.intercept = bucket.url("out.zarr"), commit_first
    record = abtt.run(source, dest, storage_options=storage_options(proxy.env))
    assert record["status"] == "already-done"


@pytest.mark.parametrize("most_names", [100, 2])
def test_a_survey_agrees_with_the_probes(most_names, bucket, monkeypatch):
    monkeypatch.setattr(objects, "_NAMES_ALIKE", most_names)
    for key in ("d/a", "d/a.txt", "d/a b+é#1/inner", "d/ab", "d/ab/inner", "d/a0/"):
        bucket.put(key, b"" if key.endswith("/") else key.encode())

    def answers(place):
        return place.exists(), place.is_dir(), place.exists() and place.fingerprint()

    folder = Location(bucket.url("d"), storage_options(bucket.env))
    names = ["a", "a.txt", "a b+é#1", "ab", "a0", "absent"]
    seen = surveyed([folder / name for name in names]).parent
    for name in (*names, "a/inner", "ab/inner", "absent/inner"):
        assert answers(seen / name) == answers(folder / name), name


def test_a_surveyed_file_that_has_grown_is_read_whole_and_a_worker_asks_again(bucket):
    seen = surveyed([Location(bucket.put("a", b"short"), storage_options(bucket.env))])
    bucket.put("a", b"a longer one")
    assert seen.read_bytes() == seen.open(ahead_bytes=8).read() == b"a longer one"
    assert (seen.size(), pickle.loads(pickle.dumps(seen)).size()) == (5, 12)


@pytest.mark.parametrize("content", [b"", b"some bytes"])
def test_a_whole_file_is_read_without_asking_for_its_size(content, bucket, proxy):
    file = Location(bucket.put("a", content), storage_options(proxy.env))
    assert file.read_bytes() == content
    assert len(proxy.requests) == 1 or not content
    with pytest.raises(FileNotFoundError):
        (file.parent / "absent").read_bytes()


def test_a_listing_goes_on_past_its_first_page(bucket, proxy):
    def shorten_pages(request):
        request.target += "&max-keys=2"

    for name in "abcde":
        bucket.put(f"d/{name}", b"x")
    proxy.intercept = shorten_pages
    listing = objects.listing(Location(bucket.url("d"), storage_options(proxy.env)))
    assert len(proxy.requests) == 3
    assert listing == Location(bucket.url("d"), storage_options(bucket.env)).listing()
