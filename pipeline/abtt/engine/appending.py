"""Fills a local file in order with blocks whose encoded size is not known beforehand.

Tasks encode their blocks side by side, and wait for each other only to learn where theirs goes.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing

from abtt.engine.assembling import Encoded, EncodedBlocks, write_range
from abtt.engine.reparsing import single_blocks
from abtt.engine.runner import Runner
from abtt.storage.checkpoint import intact_result, save_result
from abtt.storage.location import Location
from abtt.table.table import Table

Encode = Callable[[Table], EncodedBlocks]


class _FileEnd:
    """Gives out the next stretch of a file, to each turn in order."""

    def __init__(self, offset: int) -> None:
        self.offset, self._turn, self._changed = offset, 0, threading.Condition()

    def claim(self, turn: int, length: int) -> int:
        with self._changed:
            self._changed.wait_for(lambda: self._turn == turn)
            self.offset, self._turn = self.offset + length, turn + 1
            self._changed.notify_all()
            return self.offset - length


class Appender:
    """A part is saved as done once it and all before it are in the file."""

    def __init__(self, folder: Location, name: str, offset: int, encode: Encode) -> None:
        self._folder, self._name, self._encode = folder, name, encode
        self._end = _FileEnd(offset)
        self._done: list[Encoded] = []
        self._turns_of: dict[int, range] = {}  # of each part that has been read to its end
        self._arrived: dict[int, Encoded] = {}

    def append(self, parts: list[Table], runner: Runner) -> list[Encoded]:
        monitor = runner.monitor
        with monitor.stage("write", sum(part.rows for part in parts)) as advance:
            self._resume(parts)
            advance(sum(part.rows for part in parts[: len(self._done)]))

            def on_result(result: tuple[int, int, Encoded]) -> None:
                turn, rows, self._arrived[turn] = result
                advance(rows)
                self._save_whole_parts(parts)

            blocks = enumerate(self._blocks(parts, len(self._done)))
            with closing(runner.stream("write", self._write, blocks, on_result, True)) as results:
                for _ in results:
                    pass
            self._save_whole_parts(parts)
        assert len(self._done) == len(parts)
        for done in self._done:
            monitor.count_task("write", done.reused)
        return self._done

    def _resume(self, parts: list[Table]) -> None:
        for part in parts:
            done = intact_result(self._folder, _step_name(part), Encoded)
            if not done or any(first.offset != self._end.offset for first in done.written[:1]):
                return
            self._end.offset += sum(written.length for written in done.written)
            self._done.append(done)

    def _blocks(self, parts: list[Table], first_part: int) -> Iterator[Table]:
        turn = 0
        for index in range(first_part, len(parts)):
            first_turn = turn
            for block in single_blocks(parts[index]):
                turn += 1
                yield block
            self._turns_of[index] = range(first_turn, turn)

    def _write(self, item: tuple[int, Table]) -> tuple[int, int, Encoded]:
        (turn, table), length = item, 0
        try:
            encoded = [(list(buffers), note) for buffers, note in self._encode(table)]
            length = sum(memoryview(data).nbytes for buffers, _ in encoded for data in buffers)
        finally:
            offset = self._end.claim(turn, length)  # after a failure too, or later turns would hang
        return turn, table.rows, write_range(self._folder, self._name, offset, lambda: encoded)

    def _save_whole_parts(self, parts: list[Table]) -> None:
        while (turns := self._turns_of.get(len(self._done))) is not None:
            if not all(turn in self._arrived for turn in turns):
                return
            blocks = [self._arrived.pop(turn) for turn in turns]
            written = [each for block in blocks for each in block.written]
            done = Encoded(written, [note for block in blocks for note in block.notes])
            save_result(self._folder, _step_name(parts[len(self._done)]), done)
            self._done.append(done)


def _step_name(part: Table) -> str:
    return f"appended-{part.first_row}"
