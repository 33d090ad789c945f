"""Block size and concurrency from a memory limit. Pure arithmetic, with no I/O."""

from dataclasses import dataclass

from abtt.errors import UsageError, human_size
from abtt.table.block import BlockSizes
from abtt.table.reading import COPIES_OF_A_BLOCK

DEFAULT_LIMIT = 600_000_000
PROCESS_BYTES = 200_000_000  # the interpreter, its libraries and their allocators' slack
_BLOCK_BYTES = 10 << 20
_HUGE_OVERHEAD = 50_000_000
_BLOCKS_PER_SPLIT = 8
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 64, 1 << 16
_QUEUED_BLOCKS = 4  # for each task, when one reader runs ahead of them
_BYTES_PER_WORD = 180  # working arrays, not just the word's own bytes


@dataclass(frozen=True)
class Room:
    """The bytes that an analysis holds beyond what a job does."""

    in_each_task: int = 0
    all_along: int = 0
    between_passes: int = 0


@dataclass(frozen=True)
class Workload:
    dim: int
    streamed: bool = False
    takes_moments: bool = True
    stored_block_rows: int = 0  # a source whose blocks are already cut
    task_overhead: int = 0
    word_bytes: int = 0  # of an average row, where that is known
    other_bytes: int = 0  # of all that an average row carries beside its vector
    overhead_advice: tuple[str, str] | None = None  # what the overhead is, and how to lessen it
    added_dim: int = 0  # by how much the result is wider than the source
    held_copies: float = COPIES_OF_A_BLOCK  # the most that a task holds of a block at once
    room: Room = Room()
    waits_for_storage: bool = True  # so a spare thread can use a core meanwhile

    def task_bytes(self, block_rows: int) -> int:
        copies = self.held_copies + _QUEUED_BLOCKS * self.streamed
        rows = max(block_rows, self.stored_block_rows)
        # A reader cuts a block short where its other columns would outweigh its vectors.
        row = 4 * (self.dim + self.added_dim) + min(4 * self.dim, self.other_bytes)
        overhead = self.task_overhead + self.room.in_each_task + self._square(3)
        return rows * int(row * copies + _BYTES_PER_WORD) + overhead

    def solve_bytes(self) -> int:
        """The covariance, its eigenvectors and LAPACK's workspace; and those of a wider result."""
        wider = self.added_dim and self.dim + self.added_dim
        return self._square(6) + 8 * wider * (wider + 5 * self.dim) * self.takes_moments

    def peak_bytes(self, block_rows: int, threads: int) -> int:
        between_passes = max(self.solve_bytes(), self.room.between_passes)
        at_work = max(threads * self.task_bytes(block_rows), between_passes)
        return PROCESS_BYTES + self.room.all_along + at_work

    def _square(self, count: int) -> int:
        return count * 8 * self.dim**2 * self.takes_moments


@dataclass(frozen=True)
class Plan:
    sizes: BlockSizes
    threads: int  # tasks at once, in each process
    memory_limit: int
    peak_bytes: int  # expected, in each process
    limit_for_all_threads: int | None = None  # where the memory limit holds some back


def default_block_rows(dim: int, added_dim: int = 0) -> int:
    """Depends on the widths alone, so that a laptop and a cluster give the same bits."""
    by_size = 1 << ((_BLOCK_BYTES // (4 * (dim + added_dim))).bit_length() - 1)
    # With fewer rows than columns, adding up the products costs more than taking them.
    by_width = 1 << (min(dim, 4096).bit_length() - 1)
    return min(_MAX_BLOCK_ROWS, max(by_size, by_width))


def rows_for_words(rows: int, word_bytes: int) -> int:
    """Halves a block until its words, of this average length, are no larger than a usual block."""
    while rows % 2 == 0 and rows * word_bytes > _BLOCK_BYTES:
        rows //= 2
    return rows


def make_plan(
    work: Workload,
    cores: int,
    available: int,
    memory_limit: int | None = None,
    block_rows: int | None = None,
    fixed_threads: bool = False,
) -> Plan:
    """`fixed_threads`: on a cluster, a worker runs as many tasks at once as it has threads."""
    usual = default_block_rows(work.dim, work.added_dim)
    rows = block_rows or rows_for_words(usual, work.word_bytes)
    least = cores if fixed_threads else 1
    limit = memory_limit
    if limit is None:
        wanted = work.peak_bytes(rows, max(least, min(2, cores)))
        limit = min(available, max(DEFAULT_LIMIT, wanted))
    while block_rows is None and rows > _MIN_BLOCK_ROWS and work.peak_bytes(rows, least) > limit:
        rows //= 2
    if (needed := work.peak_bytes(rows, least)) > limit:
        which = "the memory limit" if memory_limit else "the memory there is"
        enough = f"{-(-needed // 10**6)}MB"
        remedy = f"Allow at least {enough}"
        if block_rows:
            remedy += ", or lower --chunk-rows"
        if least > 1:
            remedy += ", or give each worker fewer threads"
        what = f"vectors of {work.dim + work.added_dim:,} dimensions"
        if work.overhead_advice and work.task_overhead > _HUGE_OVERHEAD:
            held, advice = work.overhead_advice
            what += f" and {human_size(work.task_overhead)} of {held}"
            remedy += f", or {advice}"
        raise UsageError(
            f"{what} need {enough}, and {which} is {limit // 10**6}MB",
            f"{remedy}.",
        )
    for_tasks = limit - PROCESS_BYTES - work.room.all_along
    threads = max(least, min(cores, for_tasks // work.task_bytes(rows)))
    return Plan(BlockSizes(rows, _BLOCKS_PER_SPLIT), threads, limit, work.peak_bytes(rows, threads))
