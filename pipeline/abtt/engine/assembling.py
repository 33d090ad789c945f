"""Puts files together from stretches that separate tasks encode.

On one machine, each task writes its own range of the file. Otherwise tasks write segments, and one
joins them.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain, islice
from typing import Any, BinaryIO

from abtt.engine.runner import Runner, interruptible
from abtt.engine.steps import Step, run_steps
from abtt.storage import system
from abtt.storage.checkpoint import Done
from abtt.storage.digest import HashedRange, HashingWriter
from abtt.storage.disk import write_behind
from abtt.storage.location import Location

# For each block: its bytes in any number of buffers, and a note for the file's end.
EncodedBlocks = Iterable[tuple[Iterable[Any], bytes]]


@dataclass(frozen=True)
class Encoded(Done):
    notes: list[bytes]  # one for each block that was written


@dataclass(frozen=True)
class Stretch:
    encode: Callable[[], EncodedBlocks]
    size: int  # a file that is written in place needs the exact one
    rows: int = 0


@dataclass(frozen=True)
class NewFile:
    name: str  # in the work folder
    stretches: list[Stretch]
    header: bytes = b""
    trailer: Callable[[int, list[Encoded]], Any] | None = None  # given the header's length too

    @property
    def is_one_task(self) -> bool:
        return len(self.stretches) == 1 and not (self.header or self.trailer)


def writes_in_place(dest: Location, runner: Runner) -> bool:
    """Not from several machines: NFS clients overwrite each other's share of a page."""
    return dest.is_local and not runner.is_cluster


def assemble(files: list[NewFile], folder: Location, runner: Runner) -> dict[str, HashedRange]:
    """Gives the hash of each file that one task wrote from end to end."""
    in_place = writes_in_place(folder, runner)
    steps = [_steps(file, number, folder, in_place) for number, file in enumerate(files)]
    results = iter(run_steps("write", list(chain(*steps)), folder, runner))
    whole, joins = [], []
    for number, file in enumerate(files):
        own = list(islice(results, len(file.stretches)))
        if file.is_one_task:
            whole += own
        elif not in_place:
            join = partial(_join, folder, replace(file, stretches=[]), own)
            joins.append(Step(f"assembled-{number}", join))
    whole += run_steps("assemble", joins, folder, runner) if joins else []
    return {done.written[0].name: done.written[0] for done in whole}


def _steps(file: NewFile, number: int, folder: Location, in_place: bool) -> list[Step]:
    if file.is_one_task:
        [only] = file.stretches
        return [Step(f"file-{number}", partial(_write_whole, folder, file.name, only), only.rows)]
    offsets = list(accumulate((each.size for each in file.stretches), initial=len(file.header)))
    if in_place:
        overwrite(folder / file.name, 0, file.header, size=offsets[-1])
    steps = []
    for index, stretch in enumerate(file.stretches):
        if in_place:
            name = f"range-{number}-{index}"
            work = partial(write_range, folder, file.name, offsets[index], stretch.encode)
        else:
            name = f"segment-{number}-{index}"
            work = partial(_write_segment, folder, name, stretch)
        steps.append(Step(name, work, stretch.rows, Encoded))
    return steps


def overwrite(place: Location, offset: int, data: Any, size: int | None = None) -> None:
    """Keeps the rest of a local file, which a stopped job may have written."""
    place.path.touch()
    with open(place.url, "r+b") as file:
        file.seek(offset)
        file.write(data)
        if size is not None:
            system.resize(file, size)


def write_range(
    folder: Location, name: str, offset: int, encode: Callable[[], EncodedBlocks]
) -> Encoded:
    with open((folder / name).url, "r+b") as file:
        file.seek(offset)
        return _write_blocks(file, name, offset, encode(), is_result=True)


def _write_segment(folder: Location, name: str, stretch: Stretch) -> Encoded:
    with (folder / name).create() as file:
        return _write_blocks(file, name, 0, stretch.encode(), is_result=False)


def _write_blocks(
    file: BinaryIO, name: str, offset: int, blocks: EncodedBlocks, is_result: bool
) -> Encoded:
    """Each block has its own hash, so that joining holds no more than one."""
    out, done = HashingWriter(file, offset), Encoded([], [])
    for buffers, note in blocks:
        for data in buffers:
            out.write(data)
        done.written.append(out.cut(name))
        done.notes.append(note)
        if is_result:  # a segment stays in the cache, to be read again
            write_behind(file)
    return done


def _write_whole(folder: Location, name: str, stretch: Stretch) -> Done:
    buffers = (data for buffers, _ in stretch.encode() for data in buffers)
    return _write_buffers(folder, name, buffers, stretch.size)


def _join(folder: Location, file: NewFile, parts: list[Encoded]) -> Done:
    segments = [written for part in parts for written in part.written]
    body = (segment.read(folder) for segment in interruptible(segments))
    trailer = file.trailer(len(file.header), parts) if file.trailer else b""
    size = sum(segment.length for segment in segments)
    return _write_buffers(folder, file.name, chain([file.header], body, [trailer]), size)


def _write_buffers(folder: Location, name: str, buffers: Iterable[Any], size: int) -> Done:
    with (folder / name).create(staging=folder, expected_size=size) as file:
        out = HashingWriter(file)
        for data in buffers:
            out.write(data)
            if folder.is_local:
                write_behind(file)
    return Done([out.cut(name)])
