"""Requests to moto's S3 server, counted by a proxy. They include the renewals of the lease."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from bench import DIM, verdict

sys.path.append(str(Path(__file__).parents[1]))
from support import servers
from support.proxy import Proxy, longest_chain
from support.request_counts import DELAY_SECONDS, requests_of_a_job

_MOST_FOR_A_STORE, _MOST_FROM_PARQUET, _LONGEST_CHAIN = 300, 250, 30


def _verdict(counts, most):
    missed = [case for case, count in counts.items() if count > most]
    if not missed:
        return "met"
    return "missed" if len(missed) == len(counts) else f"met, but not {' or '.join(missed)}"


def _new_store(job, folder):
    cases = {
        "from 7.7 MB on disk": {"rows": 6400, "chunk_rows": 64, "local_folder": folder},
        "from 7.7 MB on S3": {"rows": 6400, "chunk_rows": 64},
        "from 15 MB on disk": {"rows": 12800, "chunk_rows": 128, "local_folder": folder},
        "from 15 MB on S3": {"rows": 12800, "chunk_rows": 128},
    }
    counts = {case: len(job("out.zarr", **settings)) for case, settings in cases.items()}
    return (
        "A new store of 100 chunks on S3",
        f"≤ {_MOST_FOR_A_STORE} requests",
        "; ".join(f"{count} {case}" for case, count in counts.items()),
        "an upload and a copy of each chunk: 200",
        _verdict(counts, _MOST_FOR_A_STORE),
    )


def _store_from_parquet(job, folder):
    count = len(job("out.zarr", 6400, chunk_rows=64, local_folder=folder, is_parquet=True))
    return (
        "A new store of 100 chunks on S3, from a Parquet file on a disk",
        f"≤ {_MOST_FROM_PARQUET} requests",
        count,
        "an upload and a copy of each chunk: 200",
        verdict(count <= _MOST_FROM_PARQUET),
    )


def _small_job(job, folder):
    cases = {
        f"from {place} to {suffix}": job(
            f"out{suffix}", 100, local_folder=local_folder, delay=DELAY_SECONDS
        )
        for place, local_folder in (("S3", None), ("disk", folder))
        for suffix in (".zarr", ".bin")
    }
    chains = {case: longest_chain(requests) for case, requests in cases.items()}
    return (
        "A job of 100 rows on S3",
        f"≤ {_LONGEST_CHAIN} requests one after another",
        "; ".join(f"{length} {case}" for case, length in chains.items()),
        f"requests in all: {'; '.join(str(len(requests)) for requests in cases.values())}",
        _verdict(chains, _LONGEST_CHAIN),
    )


def _job_in_a_new_bucket(proxy, env, name, rows, **settings):
    return requests_of_a_job(proxy, servers.Bucket(env), name, rows, DIM, **settings)


def s3_requests(bench):
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.moto(Path(folder)) as env,
        Proxy(env) as proxy,
    ):
        job = partial(_job_in_a_new_bucket, proxy, env)
        yield _store_from_parquet(job, Path(folder))
        yield _new_store(job, Path(folder))
        yield _small_job(job, Path(folder))
