"""A fault of the storage is never taken for damage, and never costs finished work."""

import email.utils
import gzip
import io
import itertools
import pickle
import time
import zipfile

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from fsspec.implementations.memory import MemoryFileSystem

import abtt
from abtt.errors import DeniedError, keeps_work, redacted_url
from abtt.storage import http
from support.cli import cli
from support.lakes import documents
from support.proxy import Proxy, Reply, s3_error
from support.tables import glove_text, make_table, word2vec_binary

SOURCES = ["in.parquet", "in.zip", "in.gz", "in.npy", "array.zarr", "store.zarr"]
FAULTS = {
    "busy": (s3_error(503, "ServiceUnavailable"), abtt.TemporaryError),
    "expired": (s3_error(400, "ExpiredToken"), abtt.InputError),
}


def storage(env, **config):
    return {
        "key": env["AWS_ACCESS_KEY_ID"],
        "secret": env["AWS_SECRET_ACCESS_KEY"],
        "endpoint_url": env["AWS_ENDPOINT_URL"],
        "config_kwargs": {"retries": {"total_max_attempts": 1}, **config},
    }


def run(source, dest, server, **settings):
    return abtt.run(source, dest, 1, storage_options=storage(server.env), **settings)


def upload(name, bucket, folder):
    words, vectors = make_table(40, 4)
    path, binary = folder / name, word2vec_binary(words, vectors)
    if name == "in.parquet":
        pq.write_table(documents(vectors), path)
    elif name == "in.zip":  # large enough that its index takes a request of its own
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("in.bin", binary)
            archive.writestr("README", bytes(9 << 20))
    elif name == "in.gz":
        path.write_bytes(gzip.compress(binary))
    elif name == "in.npy":
        np.save(path, vectors)
    elif name == "array.zarr":
        zarr.create_array(path, data=vectors)
    else:
        (folder / "in.bin").write_bytes(binary)
        abtt.run(folder / "in.bin", path, 1)
    for file in filter(lambda file: file.is_file(), [path, *path.rglob("*")]):
        bucket.put(file.relative_to(folder).as_posix(), file.read_bytes())
    return bucket.url(name)


@pytest.mark.exhaustive
@pytest.mark.parametrize("fault", ["busy", "expired"])
@pytest.mark.parametrize("name", SOURCES)
def test_a_fault_at_any_read_of_a_source(name, fault, bucket, proxy, tmp_path):
    source, (reply, kind) = upload(name, bucket, tmp_path), FAULTS[fault]
    for nth in itertools.count():
        reads, failed = itertools.count(), []

        def fail_from_nth(request, nth=nth, reads=reads, failed=failed):
            is_read = request.method == "GET" and request.key
            if failed or (is_read and next(reads) == nth):
                failed.append(request)
                return Reply(reply.status) if request.method == "HEAD" else reply
            return None

        proxy.intercept = fail_from_nth
        try:
            run(source, tmp_path / f"{nth}.zarr", proxy)
        except kind as caught:
            error = caught
        else:
            break
        assert keeps_work(pickle.loads(pickle.dumps(error)))
        assert not [word for word in ("damaged", "delete", "changed") if word in str(error)]
    assert nth
    assert not failed


@pytest.mark.parametrize(
    ("reply", "code"), [(s3_error(503, "InternalError"), 75), (s3_error(400, "ExpiredToken"), 2)]
)
def test_a_fault_of_the_destination_keeps_the_work(reply, code, source, bucket, proxy):
    dest = bucket.url("out.zarr")
    proxy.intercept = lambda r: reply if r.changes and r.key.endswith("publishing") else None
    with pytest.raises(abtt.AbttError) as caught:
        run(source, dest, proxy)
    assert caught.value.exit_code == code
    tasks = run(source, dest, bucket)["tasks"]
    assert tasks["write"]["reused"]
    assert not tasks["write"]["done"]


@pytest.mark.parametrize("name", ["out.zarr", "out.bin"])
@pytest.mark.parametrize("status", [503, 403])
def test_an_unreadable_record_is_not_a_missing_one(name, status, source, bucket, proxy):
    run(source, bucket.url(name), bucket)
    reply = s3_error(status, str(status))
    proxy.intercept = lambda request: reply if request.key.endswith("json") else None
    with pytest.raises(abtt.TemporaryError if status == 503 else abtt.UsageError):
        run(source, bucket.url(name), proxy, overwrite=True)
    assert not [request for request in proxy.requests if request.changes]


@pytest.mark.parametrize("name", SOURCES[:4])
def test_a_source_object_needs_no_listing(name, bucket, proxy, tmp_path):
    source = upload(name, bucket, tmp_path)
    proxy.intercept = lambda r: None if r.key == name else s3_error(403, "AccessDenied")
    assert run(source, tmp_path / "out.zarr", proxy)["words"] == 40
    with pytest.raises(abtt.InputError, match="denied"):
        run(bucket.url("absent"), tmp_path / "other.zarr", proxy)


def test_a_sidecar_that_is_truly_denied_is_not_passed_over(bucket, proxy, tmp_path):
    source = upload("in.npy", bucket, tmp_path)
    bucket.put("in.npy.vocab.txt", b"word\n" * 40)
    proxy.intercept = lambda r: s3_error(403, "AccessDenied") if "vocab" in r.key else None
    with pytest.raises(abtt.InputError, match=r"vocab\.txt was denied"):
        run(source, tmp_path / "out.zarr", proxy)


@pytest.mark.parametrize("is_replaced", [True, False])
def test_a_store_that_changes_under_a_reader_is_not_damaged(is_replaced, source, tmp_path):
    store = tmp_path / "store.zarr"
    abtt.run(source, store, 2)
    opened = abtt.open(store)
    if is_replaced:
        abtt.run(source, store, 1, overwrite=True)
    else:
        store.rename(tmp_path / "elsewhere")
    with pytest.raises(abtt.TemporaryError, match="changed while it was in use"):
        opened.vectors.compute()


def test_a_signed_url_may_expire_after_the_download(table, web, tmp_path):
    web.files["v"] = glove_text(*table)
    abtt.run(web.url("v?signature=1"), tmp_path / "a.zarr")
    web.faults = [None] * (len(web.requests) - 1) + [403]
    assert abtt.run(web.url("v?signature=1"), tmp_path / "b.zarr")["status"] == "done"
    assert not web.faults
    web.faults = [403]
    with pytest.raises(abtt.InputError, match="expired"):
        abtt.run(web.url("v?signature=1"), tmp_path / "c.zarr")


def test_retry_after(s3_server, clock):
    asked = iter(["7", email.utils.formatdate(time.time() + 30, usegmt=True), "soon", "3600"])
    with Proxy(s3_server) as server:
        server.intercept = lambda _: Reply(429, headers={"Retry-After": next(asked)})
        with pytest.raises(abtt.TemporaryError, match="3,600 seconds"):
            http.HttpFile(f"{server.env['AWS_ENDPOINT_URL']}/v", 300)
    assert clock.sleeps == [7, pytest.approx(30, abs=10), 1]


def stand_in(module, name, **fields):
    """An error with the name, module and fields of one that a client library raises."""
    return type(name, (Exception,), {"__module__": module, **fields})("refused")


OTHER_CLOUDS = [
    (stand_in("gcsfs.retry", "HttpError", code=401), 65),
    (OSError("Forbidden: b/bucket/o/in.parquet\nno access"), 65),
    (stand_in("gcsfs.retry", "HttpError", code=503), 75),
    (stand_in("google.auth.exceptions", "DefaultCredentialsError"), 2),
    (stand_in("azure.core.exceptions", "ClientAuthenticationError"), 65),
    (stand_in("azure.core.exceptions", "HttpResponseError", status_code=403), 65),
    (stand_in("azure.core.exceptions", "HttpResponseError", status_code=503), 75),
    (stand_in("azure.core.exceptions", "ServiceRequestError"), 75),
]


@pytest.mark.parametrize("failing", ["info", "read"])
@pytest.mark.parametrize(("error", "code"), OTHER_CLOUDS)
def test_the_errors_of_other_clouds(error, code, failing, tmp_path):
    def fail(*_, **__):
        raise error

    class Cloud(MemoryFileSystem):
        cachable = False

        def info(self, path, **_):
            if path.endswith(".txt"):
                raise FileNotFoundError(path)
            return fail() if failing == "info" else {"type": "file", "size": 100}

        def _open(self, *_, **__):
            return type("File", (io.BytesIO,), {"read": fail})()

    fsspec.register_implementation("cloud", Cloud, clobber=True)
    with pytest.raises(abtt.AbttError) as caught:
        abtt.run("cloud://bucket/in.parquet", tmp_path / "out.zarr")
    assert (caught.value.exit_code, keeps_work(caught.value)) == (code, True)


def test_a_denial_survives_the_way_from_a_worker():
    denial = pickle.loads(pickle.dumps(DeniedError("no", "Ask.", is_setting=True)))
    assert keeps_work(denial)
    assert denial.as_public(reading=True).exit_code == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ("s3://KEY:hush@bucket/in.bin", "out.zarr"),
        ("{}", "s3://KEY:12/hush/x+y@bucket/out.zarr"),
        ("{}", "out.zarr", "https://me:hush@127.0.0.1/a b?hush#hush"),
        ("{}", "out.zarr", "-D", "s3://KEY:hush/hush@bucket/a"),
        ("{}", "out.zarr", "--from", "https://127.0.0.1/a#hush"),
    ],
)
def test_a_usage_error_shows_no_secret(arguments, source, tmp_path):
    done = cli("run", *(a.format(source) for a in arguments), "--json", cwd=tmp_path, code=2)
    assert "hush" not in done.stdout + done.stderr


def test_no_secret_is_stored(table, web, tmp_path):
    np.save(data := io.BytesIO(), table[1])
    web.files |= {"v": data.getvalue(), "words": b"".join(b"w%d\n" % i for i in range(500))}
    record = abtt.run(web.url("v#hush"), tmp_path / "a.zarr", vocab=web.url("words?key=a hush"))
    assert "hush" not in str(record) + (tmp_path / "a.zarr/manifest.json").read_text()


@pytest.mark.parametrize(
    "url", ["s3://b/a#1@2", "hf://owner/model@main", "http://127.0.0.1:80/a@b", "http://[::1]/a@b"]
)
def test_a_name_that_holds_no_secret_is_left_whole(url):
    assert redacted_url(url) == url
