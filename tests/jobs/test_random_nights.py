"""Whatever happens to the parts, an incremental run ends as a run from scratch would."""

import random

import pytest

from support.nights import PARTS, Nights


def change_something(nights, name, choose):
    """Gives what was done, and the file that was written, if any."""
    files = sorted(nights.raw.iterdir())
    action = choose.choice(["add", "add", "change", "delete", "rename"]) if files else "add"
    file = nights.raw / f"{name}.parquet" if action == "add" else choose.choice(files)
    if action == "delete":
        file.unlink()
    elif action == "rename":
        file.rename(nights.raw / f"{name}.parquet")
    else:
        nights.put(file.stem, kind := choose.choice(["plain", "plain", *PARTS]))
        return f"{action} {file.name}: {kind}", file
    return f"{action} {file.name}", None


def play(nights, seed):
    choose = random.Random(seed)
    assert nights.run()[0] == 0
    for night in range(6):
        names = (f"{choose.choice('0bz')}{night}{n}" for n in range(choose.choice([1, 1, 2, 3])))
        done, written = zip(*(change_something(nights, n, choose) for n in names), strict=True)
        print(f"night {night}: {done}")  # shown if the test fails
        code, _ = nights.run_as_from_scratch()
        for file in filter(None, written if code else ()):
            file.unlink(missing_ok=True)  # or every later night would only fail in the same way


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(8, 64))]
)
def test_random_nights(tmp_path, seed):
    settings = {"skip_bad_rows": bool(seed & 2), "keep_versions": 2 if seed & 4 else None}
    play(Nights(tmp_path, "refitted" if seed & 1 else "frozen", **settings), seed)


@pytest.mark.parametrize(
    "dest", [{}, {"keep_versions": 2}, {"to_format": "delta"}], ids=["folder", "versions", "delta"]
)
@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(2, 12))]
)
def test_random_nights_that_keep_their_first_fit(tmp_path, seed, dest):
    play(Nights(tmp_path, "first fit", skip_bad_rows=bool(seed & 1), **dest), seed)
