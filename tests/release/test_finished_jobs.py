"""A nightly job that the previous release began goes on, with the same vectors."""

import sys

import numpy as np
import pyarrow.parquet as pq
import pytest

from support.cli import finish, result_of, start
from support.lakes import documents, write_lake
from support.models import all_but_the_top
from support.releases import previous_release
from support.tables import make_table, read

VECTORS = make_table(500, 12)[1]
NIGHTLY = "run lake out.d/ --transform t.npz --incremental"
JOBS = {"plain": NIGHTLY, "versions": f"{NIGHTLY} --keep-versions 2"}
# The commands share a process, which is slow to start.
_RUN_EACH = """
import os, sys
import abtt.cli.main

assert abtt.__file__.startswith(os.environ["PYTHONPATH"])
for folder, command in zip(sys.argv[1::2], sys.argv[2::2]):
    os.chdir(folder)
    for each in ("fit lake t.npz -D 1", command):
        abtt.cli.main.abtt.main([*each.split(), "--quiet"], standalone_mode=False)
"""


@pytest.fixture(scope="module")
def begun(tmp_path_factory):
    root, arguments = tmp_path_factory.mktemp("jobs"), []
    for name, job in JOBS.items():
        write_lake(root / name / "lake", documents(VECTORS[:300]))
        arguments += [root / name, job]
    env = {"PYTHONPATH": str(previous_release(root))}
    finish(start(*arguments, program=[sys.executable, "-c", _RUN_EACH], env=env))
    return root


@pytest.mark.parametrize("name", JOBS)
def test_a_data_set_is_updated_without_rewriting_its_parts(begun, name):
    folder, job = begun / name, JOBS[name]

    def files():
        found = (path.stat() for path in folder.glob("out.d/**/day=[123]/*.parquet"))
        return {(status.st_ino, status.st_mtime_ns) for status in found}

    before = files()
    assert result_of(*job.split(), cwd=folder)["status"] == "already-done"
    pq.write_table(documents(VECTORS[300:], 300), folder / "lake/day=3/part-1.parquet")
    record = result_of(*job.split(), cwd=folder)
    assert record["parts"] == {"read": 1, "written": 1, "kept": 3, "removed": 0}
    assert len(before) == 3 and before < files() and len(files()) == 4
    expected = all_but_the_top(VECTORS[:300], 1)(VECTORS)
    np.testing.assert_allclose(read(folder / "out.d")[1], expected, atol=1e-5)
    assert result_of("verify", folder / "out.d")["chunks"] == 4
