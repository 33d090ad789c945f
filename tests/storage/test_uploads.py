"""S3 allows 10,000 parts in a file, and R2 wants all but the last to be of one size."""

import numpy as np
import pytest

import abtt
from abtt.storage import objects, uploads
from abtt.storage.location import Location
from support.proxy import s3_error
from support.tables import make_table, word2vec_binary

MIB = 1 << 20


@pytest.fixture
def options(proxy):
    return {
        "key": proxy.env["AWS_ACCESS_KEY_ID"],
        "secret": proxy.env["AWS_SECRET_ACCESS_KEY"],
        "endpoint_url": proxy.env["AWS_ENDPOINT_URL"],
        "client_kwargs": {"region_name": proxy.env["AWS_DEFAULT_REGION"]},
    }


def parts_sent(proxy, name):
    puts = [r for r in proxy.requests if "partNumber" in r.target and r.key.endswith(name)]
    return [len(request.body) for request in puts]


@pytest.mark.parametrize("size", [0, 10**9, 150 * 10**9, 200 * 10**9, 5 * 2**40])
def test_every_size_fits_in_s3s_parts(size):
    part = uploads.part_size(size)
    assert 5 * MIB <= part <= 5 * 2**30
    assert 1.1 * size / part < 10_000


def test_parts_are_equal_whatever_is_written(proxy, bucket, options, monkeypatch):
    monkeypatch.setattr(uploads, "SMALLEST_PART", 5 * MIB)
    pieces = [np.random.default_rng(n).bytes(n) for n in (3 * MIB, 0, 8 * MIB + 7, 11, 5 * MIB)]
    with Location(bucket.url("file"), options).create() as file:
        for piece in pieces:
            file.write(piece)
    assert parts_sent(proxy, "file") == [5 * MIB, 5 * MIB, 5 * MIB, MIB + 18]
    assert bucket.get("file") == b"".join(pieces)


def test_a_large_file_gets_larger_parts(proxy, bucket, options, tmp_path, monkeypatch):
    monkeypatch.setattr(uploads, "SMALLEST_PART", 5 * MIB)
    monkeypatch.setattr(uploads, "PLANNED_PARTS", 2)
    (source := tmp_path / "in.bin").write_bytes(word2vec_binary(*make_table(11_000, 256)))
    abtt.run(source, bucket.url("out.bin"), storage_options=options)
    first, last = parts_sent(proxy, "output")
    assert (first, first + last) == (6 * MIB, len(bucket.get("out.bin")))


def test_a_large_file_is_copied_in_larger_parts(proxy, bucket, options, monkeypatch):
    monkeypatch.setattr(uploads, "SMALLEST_PART", 5 * MIB)
    monkeypatch.setattr(uploads, "PLANNED_PARTS", 2)
    monkeypatch.setattr(objects, "_USUAL_COPY_PART", 5 * MIB)
    monkeypatch.setattr("s3fs.core.MANAGED_COPY_THRESHOLD", 5 * MIB)
    data = np.random.default_rng(0).bytes(11 * MIB)

    def too_large(request):
        is_whole_copy = request.method == "PUT" and "partNumber" not in request.target
        return s3_error(400, "InvalidRequest") if is_whole_copy else None

    proxy.intercept = too_large
    objects.copy(Location(bucket.put("a", data), options), Location(bucket.url("b"), options))
    assert len(parts_sent(proxy, "b")) == 2
    assert bucket.get("b") == data
