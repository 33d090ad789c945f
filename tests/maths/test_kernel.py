"""The compiled loops against the plain ones, and work in place against work on a copy."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import abtt
from abtt import kernel
from abtt.maths.moments import Accumulator, moments_of
from abtt.table.block import Block
from abtt.table.reading import Decoded, ParsedBlock
from abtt.table.word_arrays import from_list, offsets_and_data
from support.cli import cli
from support.needs import need
from support.systems import linux_only
from support.tables import make_table, word2vec_binary


def need_compiled():
    is_built = find_spec("abtt._kernel")
    if not is_built and sys.platform == "win32":
        pytest.skip("Wine has no compiler")
    need(is_built, "the package was installed without a compiler")


@pytest.fixture(params=["compiled", "plain"], scope="module")
def either_path(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "plain":
            patch.setattr(kernel, "compiled", None)
            patch.setattr(kernel, "_BYTES_AT_ONCE", 16)
        else:
            need_compiled()
        yield


@given(data=st.text("ab \n\0", max_size=60), width=st.integers(1, 8), longest=st.integers(0, 6))
def test_records_end_where_a_walk_ends_them(either_path, data, width, longest):
    ends = [0]
    while (space := data.find(" ", ends[-1], ends[-1] + longest + 1)) >= 0:
        ends.append(space + 1 + width)
    found = kernel.record_ends(np.frombuffer(data.encode(), np.uint8), width, longest)
    assert found.tolist() == [end for end in ends[1:] if end <= len(data)]


@given(
    pieces=st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9)), max_size=12),
    width=st.none() | st.integers(1, 9),
    in_place=st.booleans(),
)
def test_ranges_are_copied_as_slices_are(either_path, pieces, width, in_place):
    gaps, lengths = np.array(pieces, np.int64).reshape(-1, 2).T
    lengths[:] = width or lengths
    places = np.cumsum(lengths) - lengths
    starts = places + np.cumsum(gaps)
    source = np.arange(200, dtype=np.uint8)
    target = source if in_place else np.zeros(200, np.uint8)
    expected = target.copy()
    for start, place, length in zip(starts, places, lengths, strict=True):
        expected[place : place + length] = source[start : start + length]
    kernel.copy_ranges(source, starts, target, places, width or lengths)
    assert target.tolist() == expected.tolist()


@given(
    words=st.lists(st.binary(max_size=9), max_size=8),
    weights=st.lists(st.integers(0, 2**64 - 1), min_size=1, max_size=5),
)
def test_weighted_sums_wrap_around(either_path, words, weights):
    offsets, data = offsets_and_data(from_list(words))
    sums = [sum(w * (byte + 1) for w, byte in zip(cycle(weights), word)) for word in words]
    found = kernel.weighted_sums(data, offsets, np.array(weights, np.uint64))
    assert found.tolist() == [each % 2**64 for each in sums]


@pytest.mark.parametrize("start, place", [(7, 0), (0, 7), (2**62, 0), (-20, 0), (0, -20)])
def test_a_range_outside_its_array_is_refused(either_path, start, place):
    source, target = np.ones((2, 10), np.uint8)
    with pytest.raises(IndexError):
        kernel.copy_ranges(source, np.array([start]), target, np.array([place]), 4)


def test_only_rows_with_a_tiny_or_huge_value_are_left_to_arrow(either_path):
    rows = np.array([[0, -1e-6], [1, 9e-7], [999999.94, 0.5], [1e6, 1], [np.nan, 1]], np.float32)
    offsets, text = kernel.print_rows(rows, ",")
    printed = [b",0.0,-0.000001", b"", b",999999.94,0.5", b"", b""]
    found = [each.tobytes() for each in np.split(text, offsets)[1:-1]]
    assert found == (printed if kernel.compiled else [b""] * 5)


@pytest.mark.parametrize(
    "options", [{}, {"method": "whiten", "dim": 7, "normalize": True, "keep_zero_rows": True}]
)
def test_a_job_writes_what_its_transform_makes_of_a_copy(either_path, tmp_path, options):
    words, vectors = make_table(1500, 300)
    vectors[5] = 0
    source, dest, saved = (tmp_path / name for name in ("in.bin", "out.bin", "map.npz"))
    source.write_bytes(word2vec_binary(words, vectors))
    abtt.run(source, dest, save_transform=saved, **options)
    expected = abtt.Transform.load(saved).apply(vectors)
    assert dest.read_bytes() == word2vec_binary(words, expected, b"\n")


@pytest.mark.parametrize("scale", [0, 1e-30, 1e-11, 1e-9, 1, 1e15, 1e17, 1e30])
def test_centring_in_place_keeps_the_bits_at_any_scale(scale):
    vectors = make_table(200, 12)[1] * np.float32(scale)
    accumulator = Accumulator(12)
    accumulator.add_rows(vectors.copy(), overwrite=True)
    assert accumulator.finish().covariance.tobytes() == moments_of(vectors).covariance.tobytes()


def test_rows_that_travel_with_a_task_are_not_to_be_overwritten():
    block = Block(from_list([b"a"]), np.ones((1, 2), np.float32), is_fresh=True)
    [parsed] = Decoded([ParsedBlock.of(block)]).parse()
    assert not parsed.block.is_fresh


@linux_only
@pytest.mark.exhaustive
def test_without_a_compiler_the_package_installs_whole_and_gives_the_same_bytes(tmp_path):
    need_compiled()
    root, clone, site = Path(__file__).parents[2], tmp_path / "clone", tmp_path / "site"
    built = shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__")
    shutil.copytree(root / "pipeline", clone / "pipeline", ignore=built)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(root / name, clone)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    subprocess.run(
        [*install, "--target", site, clone], env=os.environ | {"CC": "false"}, check=True
    )

    def files(folder):
        return {file.relative_to(folder) for file in (folder / "abtt").rglob("*")}

    assert files(site) == files(clone / "pipeline")
    source = tmp_path / "in.bin"
    source.write_bytes(word2vec_binary(*make_table(10_000, 300)))
    cli("run", source, tmp_path / "compiled.bin", fresh=True)
    plain = "import abtt.kernel, abtt.cli.main as m; assert not abtt.kernel.compiled; m.main()"
    program, env = [sys.executable, "-c", plain], {"PYTHONPATH": str(site)}
    cli("run", source, tmp_path / "plain.bin", program=program, env=env)
    assert (tmp_path / "plain.bin").read_bytes() == (tmp_path / "compiled.bin").read_bytes()
