import pytest

import abtt
from support.fuzz import FORMATS, attempt, seeds_of


@pytest.mark.parametrize("count", [80, pytest.param(400, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", FORMATS)
def test_mutants_are_read_or_refused(name, count, tmp_path):
    seeds = seeds_of(name)
    outcomes = {attempt(name, seeds, number, tmp_path) for number in range(count)}
    assert False in outcomes
    assert True in outcomes or count < 400  # few mutants get past a checksum


@pytest.mark.parametrize("start", [b"", b"a 0.5 1.5\nb"])
def test_a_megabyte_of_white_space(tmp_path, start):
    """Patterns that backtrack over it would take hours."""
    (tmp_path / "file").write_bytes(start + b"\t " * 500_000 + b"x 0.5 1.5\nc 1.5 2.5\n")
    with pytest.raises(abtt.InputError, match="over the limit"):
        abtt.open(tmp_path / "file")
