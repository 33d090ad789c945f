import pytest

from support.fuzz import FORMATS, attempt, seeds_of


@pytest.mark.parametrize("name", FORMATS)
def test_mutants_are_read_or_refused(name, tmp_path):
    seeds = seeds_of(name)
    outcomes = {attempt(name, seeds, number, tmp_path) for number in range(400)}
    assert outcomes == {True, False}
