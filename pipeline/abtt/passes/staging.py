"""The ingest task: decodes one part, and leaves what later passes need in the job's folder.

Words are always kept. Vectors are kept only if fetching them from the source again would cost more.
"""

from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np

from abtt.errors import TemporaryError
from abtt.files.digest import HashedRange, HashingWriter, digest
from abtt.files.location import Location
from abtt.formats.reading import ParsedBlock, Part, Reread
from abtt.maths.moments import Accumulator
from abtt.passes.runner import interruptible
from abtt.store.checkpoint import Done, checkpointed, write_file, write_moments
from abtt.table import word_arrays
from abtt.table.block import Block, nonzero_rows
from abtt.table.word_arrays import Words

_EXAMPLES_PER_KIND = 10


@dataclass(frozen=True)
class Settings:
    folder: Location
    dim: int
    rereads: bool
    skip_bad_rows: bool
    takes_moments: bool
    keep_zero_rows: bool
    bypasses_cache: bool  # for a copy so large that caching it would only push the rest out


@dataclass(frozen=True)
class Assignment:
    name: str
    part: Part
    max_rows: int | None = None


def stage_part(settings: Settings, assignment: Assignment) -> Done:
    """Facts of the result: `blocks`, `consumed`, `remarks`, `counts`, `bytes`, `failure`.

    Bad input is a fact too, not an exception: a part that guessed its start wrongly sees errors
    that are not there.
    """
    return checkpointed(settings.folder, assignment.name, partial(_stage, settings, assignment))


class _Notes:
    def __init__(self, skip_bad_rows: bool) -> None:
        self._stops = ("fatal",) if skip_bad_rows else ("fatal", "bad")
        self.facts: dict[str, Any] = {
            "blocks": [],
            "consumed": 0,
            "remarks": [],
            "counts": {},
            "bytes": None,
            "failure": None,
        }

    def take(self, parsed: ParsedBlock) -> bool:
        """Note a parsed block's remarks and extent. False if the part must stop."""
        facts = self.facts
        if parsed.byte_range:
            facts["bytes"] = [(facts["bytes"] or parsed.byte_range)[0], parsed.byte_range[1]]
        for remark in sorted(parsed.remarks, key=lambda remark: remark.position):
            entry = [facts["consumed"] + remark.position, *astuple(remark)[1:]]
            if remark.kind in self._stops:
                facts["failure"] = entry
                return False
            facts["counts"][remark.kind] = count = facts["counts"].get(remark.kind, 0) + 1
            if count <= _EXAMPLES_PER_KIND:
                facts["remarks"].append(entry)
        facts["consumed"] += parsed.consumed
        return True


def _stage(settings: Settings, assignment: Assignment) -> Done:
    folder, name, wanted = settings.folder, assignment.name, assignment.max_rows
    notes = _Notes(settings.skip_bad_rows)
    moments = Accumulator(settings.dim) if settings.takes_moments else None
    spans: list[HashedRange] = []
    hashes = [np.empty(0, np.uint64)]
    with (folder / f"{name}.rows").create(cached=not settings.bypasses_cache) as file:
        out = HashingWriter(file)

        def keep(data: Any) -> int:
            out.write(data)
            spans.append(out.span(f"{name}.rows"))
            return len(spans) - 1

        for parsed in interruptible(assignment.part.parse()):
            parsed = parsed.checked() if wanted is None else parsed.checked().head(wanted)
            if not notes.take(parsed):
                break
            if not len(block := parsed.block):
                continue
            vectors = np.ascontiguousarray(block.vectors)
            entry: dict[str, Any] = {
                "rows": len(block),
                "words": keep(word_arrays.pack(block.words)),
            }
            if settings.rereads and parsed.address:
                entry |= {"address": parsed.address, "digest": digest(vectors)}
            else:
                entry["vectors"] = keep(vectors)
            notes.facts["blocks"].append(entry)
            hashes.append(word_arrays.hashes(block.words))
            if moments:
                moments.add_rows(
                    vectors, nonzero_rows(vectors) if settings.keep_zero_rows else None
                )
            if wanted is not None and not (wanted := wanted - len(block)):
                break
    notes.facts["hashes"] = len(spans)
    spans.append(write_file(folder, f"{name}.hashes", np.sort(np.concatenate(hashes))))
    if moments:
        spans.append(write_moments(folder, f"{name}.moments", moments.finish()))
    return Done(spans, notes.facts)


@dataclass(frozen=True)
class Refetch:
    """Vectors that stay in the source, with the hash that they had when first read."""

    reread: Reread
    address: tuple[int, ...]
    digest: str
    source: str


@dataclass(frozen=True)
class StagedBlock:
    folder: Location
    rows: int
    packed_words: HashedRange
    vectors: HashedRange | Refetch
    bypasses_cache: bool

    @property
    def word_bytes(self) -> int:
        return self.packed_words.length - 4 * self.rows

    def words(self) -> Words:
        return word_arrays.unpack(self.packed_words.read(self.folder), self.rows)

    def load(self) -> Block:
        words, place = self.words(), self.vectors
        if isinstance(place, HashedRange):
            staged = place.read(self.folder, cached=not self.bypasses_cache)
            return Block(words, staged.view(np.float32).reshape(self.rows, -1))
        vectors = np.ascontiguousarray(place.reread(place.address, words))
        if digest(vectors) != place.digest:
            raise TemporaryError(
                f"{place.source} changed while it was in use", "Run again once it is complete."
            )
        return Block(words, vectors)
