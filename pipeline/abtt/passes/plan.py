"""Block size and concurrency from a memory limit. Pure arithmetic, with no I/O."""

from dataclasses import dataclass

from abtt.errors import UsageError, human_size
from abtt.table.block import BlockSizes

DEFAULT_LIMIT = 600_000_000
PROCESS_BYTES = 200_000_000  # the interpreter, its libraries and their allocators' slack
_BLOCK_BYTES = 10 << 20
_BLOCKS_PER_PART = 8
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 64, 1 << 16
_COPIES_OF_A_BLOCK = 5
_QUEUED_BLOCKS = 4  # for each task, when one reader runs ahead of them
_BYTES_PER_WORD = 200  # working arrays, not just the word's own bytes


@dataclass(frozen=True)
class Workload:
    dim: int
    streamed: bool = False
    takes_moments: bool = True
    stored_block_rows: int = 0  # a source whose blocks are already cut
    task_overhead: int = 0

    def task_bytes(self, block_rows: int) -> int:
        copies = _COPIES_OF_A_BLOCK + _QUEUED_BLOCKS * self.streamed
        rows = max(block_rows, self.stored_block_rows)
        return (
            rows * (4 * self.dim * copies + _BYTES_PER_WORD) + self.task_overhead + self._square(3)
        )

    def solve_bytes(self) -> int:
        """The covariance, its eigenvectors and LAPACK's workspace."""
        return self._square(6)

    def peak_bytes(self, block_rows: int, threads: int) -> int:
        return PROCESS_BYTES + max(threads * self.task_bytes(block_rows), self.solve_bytes())

    def _square(self, count: int) -> int:
        return count * 8 * self.dim**2 * self.takes_moments


@dataclass(frozen=True)
class Plan:
    sizes: BlockSizes
    threads: int  # tasks at once, in each process
    memory_limit: int
    peak_bytes: int  # expected, in each process


def default_block_rows(dim: int) -> int:
    """Depends on the width alone, so that a laptop and a cluster give the same bits."""
    by_size = 1 << ((_BLOCK_BYTES // (4 * dim)).bit_length() - 1)
    # With fewer rows than columns, adding up the products costs more than taking them.
    by_width = 1 << (min(dim, 4096).bit_length() - 1)
    return min(_MAX_BLOCK_ROWS, max(by_size, by_width))


def make_plan(
    work: Workload,
    cores: int,
    available: int,
    memory_limit: int | None = None,
    block_rows: int | None = None,
    fixed_threads: bool = False,
) -> Plan:
    """`fixed_threads`: on a cluster, a worker runs as many tasks at once as it has threads."""
    rows = block_rows or default_block_rows(work.dim)
    least = cores if fixed_threads else 1
    limit = memory_limit
    if limit is None:
        wanted = work.peak_bytes(rows, max(least, min(2, cores)))
        limit = min(available, max(DEFAULT_LIMIT, wanted))
    while block_rows is None and rows > _MIN_BLOCK_ROWS and work.peak_bytes(rows, least) > limit:
        rows //= 2
    if (needed := work.peak_bytes(rows, least)) > limit:
        which = "the memory limit" if memory_limit else "the memory there is"
        remedy = f"Allow at least {human_size(needed + 1_000_000)}"
        if block_rows:
            remedy += ", or lower --chunk-rows"
        if least > 1:
            remedy += ", or give each worker fewer threads"
        raise UsageError(
            f"vectors of {work.dim:,} dimensions need {human_size(needed)}, "
            f"and {which} is {human_size(limit)}",
            f"{remedy}.",
        )
    threads = max(least, min(cores, (limit - PROCESS_BYTES) // work.task_bytes(rows)))
    return Plan(BlockSizes(rows, _BLOCKS_PER_PART), threads, limit, work.peak_bytes(rows, threads))
