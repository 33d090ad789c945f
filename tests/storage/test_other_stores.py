"""Jobs on imitations of other object stores. Kills and stalls on them are in test_commits.py."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import abtt
from support.imitations import IMITATIONS, DirectoryBucket, UploadsInPages
from support.lakes import documents
from support.proxy import Proxy
from support.servers import Bucket, storage_options
from support.tables import all_but_the_top, make_table

ROWS = make_table(36, 4)[1]


@pytest.mark.parametrize("versions", [None, pytest.param(1, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("imitation", IMITATIONS)
@pytest.mark.exhaustive
def test_updates_leave_the_result_and_nothing_else(imitation, versions, s3_server, tmp_path):
    abtt.fit(ROWS, 1).save(tmp_path / "t.npz")
    with imitation(s3_server) as store:
        bucket, storage = Bucket(store.env), {"storage_options": storage_options(store.env)}
        job = {"transform": tmp_path / "t.npz", "incremental": True, "keep_versions": versions}

        def put(part):
            pq.write_table(documents(ROWS[12 * part :][:12], 12 * part), file := io.BytesIO())
            bucket.put(f"lake/{part}.parquet", file.getvalue())

        def run():
            return abtt.run(bucket.url("lake"), bucket.url("out/"), in_place=True, **job, **storage)

        put(0), put(1), run(), put(2)
        bucket.client.delete_object(Bucket=bucket.name, Key="lake/0.parquet")
        assert run()["parts"] == {"read": 1, "written": 1, "kept": 1, "removed": 1}
        assert run()["status"] == "already-done"
        found = np.asarray(abtt.open(bucket.url("out"), **storage))
        np.testing.assert_allclose(found, all_but_the_top(ROWS, 1)[12:], atol=1e-5)
        parts = [name[-9:] for name in bucket.names("out/") if name.endswith(".parquet")]
        assert sorted(parts) == ["1.parquet", "2.parquet"]
        assert not bucket.names(".out.abtt-work/")


@pytest.mark.parametrize(
    ("kind", "folder"), [(Proxy, ""), (UploadsInPages, "a/"), (DirectoryBucket, "")]
)
def test_uploads_that_a_kill_left_are_aborted(kind, folder, source, s3_server):
    with kind(s3_server) as store:
        bucket, work = Bucket(store.env), ".out.bin.abtt-work/job"
        bucket.put(f"{folder}{work}/part-0.json", b"{}")
        for name in (f"{work}/a", f"{work}/output", "out.bin", "out.binary"):
            bucket.client.create_multipart_upload(Bucket=bucket.name, Key=folder + name)
        abtt.run(source, bucket.url(f"{folder}out.bin"), storage_options=storage_options(store.env))
    uploads = Bucket(s3_server).client.list_multipart_uploads(Bucket=bucket.name)["Uploads"]
    assert [upload["Key"] for upload in uploads] == [f"{folder}out.binary"]


def test_the_documented_lifecycle_rule_covers_what_a_versioned_bucket_keeps(source, bucket):
    docs = (Path(__file__).parents[2] / "docs/clusters.md").read_text(encoding="utf-8")
    rules = json.loads(re.search(r'(?s)```json\n(\{\s*"Rules".*?)```', docs)[1])
    client, named = bucket.client, {"Bucket": bucket.name}
    client.put_bucket_lifecycle_configuration(**named, LifecycleConfiguration=rules)
    client.put_bucket_versioning(**named, VersioningConfiguration={"Status": "Enabled"})
    abtt.run(source, bucket.url("results/out.zarr"), storage_options=storage_options(bucket.env))
    versions = client.list_object_versions(**named)["Versions"]
    kept = [version["Key"] for version in versions if not version["IsLatest"]]
    assert kept and all(key.startswith(rules["Rules"][0]["Filter"]["Prefix"]) for key in kept)
