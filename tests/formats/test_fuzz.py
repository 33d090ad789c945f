import pytest

import abtt
from abtt.errors import redacted
from abtt.evaluation.data.pairs import read_pairs
from abtt.formats.side.counts import read_counts
from abtt.jobs.config import read_job
from abtt.storage.location import Location
from abtt.storage.tree import Tree
from support.fuzz import PARSERS, attempt


@pytest.mark.parametrize("count", [80, pytest.param(400, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("name", PARSERS)
def test_mutants_are_read_or_refused(name, count, tmp_path):
    seeds = PARSERS[name][0]()
    outcomes = {attempt(name, seeds, number, tmp_path) for number in range(count)}
    assert False in outcomes
    assert True in outcomes or count < 400  # few mutants get past a checksum


@pytest.mark.parametrize("start", [b"", b"a 0.5 1.5\nb"])
def test_a_megabyte_of_white_space(tmp_path, start):
    """Patterns that backtrack over it would take hours."""
    (tmp_path / "file").write_bytes(start + b"\t " * 500_000 + b"x 0.5 1.5\nc 1.5 2.5\n")
    with pytest.raises(abtt.InputError, match="over the limit"):
        abtt.open(tmp_path / "file")


@pytest.mark.parametrize("unit", ["://", "http://", "://a:", "::s3://a:"])
def test_a_long_address(unit):
    """As above: none of these has the character that the patterns look for."""
    text = "x:" + unit * 300_000 + "x"
    assert redacted(f"s3://me:pw@b/{text} http://h/a?key=1") == f"s3://b/{text} http://h/a"
    assert Location.parse(f"memory://{text}").url.endswith(text)


@pytest.mark.parametrize("read", [read_counts, lambda file: read_pairs(file.url, "pairs")])
def test_a_side_file_of_very_many_columns(tmp_path, read):
    lines = ["\t".join(f"x{n}y" for n in range(60_000)), *["a\t1\t" * 30_000] * 2]
    (tmp_path / "file").write_text("\n".join(line.rstrip() for line in lines))
    with pytest.raises(abtt.InputError):
        read(Location.parse(tmp_path / "file"))


def test_a_job_file_of_one_long_dotted_key(tmp_path):
    (tmp_path / "job").write_text("a." * 500_000 + "b = 1")
    with pytest.raises(abtt.UsageError, match="100 dots"):
        read_job(tmp_path / "job", {})


def test_a_glob_of_many_double_stars(tmp_path):
    tree = Tree(Location.parse(tmp_path), ("**",) * 30 + ("a.parquet",))
    assert tree.takes("x/" * 30 + "a.parquet")
    assert not tree.takes("x/" * 30 + "b.parquet")
