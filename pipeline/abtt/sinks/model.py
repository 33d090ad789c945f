"""A model of the source's own kind: its files again, with the rows of its table mapped."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import Any

from abtt.errors import UsageError
from abtt.files import system
from abtt.files.checkpoint import Done, write_file
from abtt.files.digest import HashedRange, HashingWriter, hashed_file
from abtt.files.disk import write_behind
from abtt.files.failures import expected_failures
from abtt.files.location import Location
from abtt.formats.models.kind import Copied, Rewrite
from abtt.formats.models.model import is_hub_model
from abtt.formats.reading import Reading
from abtt.maths.affine import AffineMap
from abtt.maths.value_types import ValueType
from abtt.options import flag_of
from abtt.passes.runner import Runner, interruptible
from abtt.passes.steps import Step, run_steps
from abtt.publish.commit import Destination, FileDestination
from abtt.publish.dataset import STAGED_MANIFEST, DatasetManifest, PartEntry, is_left_by_readers
from abtt.publish.model_folder import ModelFolderDestination
from abtt.sinks.model_spans import Encoding, Span
from abtt.sinks.sink import Output, Seal, Sink

_CHANGE_THE_WORDS = ("limit", "skip_bad_rows", "vocab", "tensor", "replace_whitespace")


class ModelFile(Sink):
    """Tasks write their own ranges of a file if they can, or else segments that one joins."""

    format, suffix = "model", ".bin"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.options.changed(_CHANGE_THE_WORDS):
            hint = " To fit on the first rows alone, pass --fit-rows." * (name == "limit")
            raise UsageError(
                f"--to model keeps the model's own words and rows, so {flag_of(name)} has no use",
                f"Leave it out.{hint}",
            )

    def holds(self, value_type: ValueType) -> bool:
        return value_type.is_float

    def for_source(self, source: Location) -> Sink:
        with expected_failures(source, reading=True):
            is_folder = is_hub_model(source) or source.is_dir()
        return ModelFolder(self.location, self.options) if is_folder else self

    @property
    def destination(self) -> Destination:
        return FileDestination(self.location)

    def check(self, reading: Reading | None, given: AffineMap | None, dim: int) -> list[str]:
        if reading and not reading.model and reading.format == "model":
            raise UsageError(
                f"the token table of {reading.name} is not written back, since the rest of the "
                "network depends on it",
                "Fit on the model's sentence vectors, and add that transform with abtt export.",
            )
        if not (reading and (model := reading.model)):
            raise UsageError(
                f"{reading.name if reading else 'the source'} is not a model that can be written",
                "--to model takes the path of a fastText .bin, or the folder of a spaCy pipeline, "
                "a model2vec model or a static model of sentence-transformers.",
            )
        if (dtype := self.value_type.name) not in model.dtypes:
            raise UsageError(f"{model.title} has no {dtype}", "Leave out --dtype.")
        for name in ("lengths", "normalize", "keep_zero_rows"):
            why = model.averages or "several words may share a row" * (name == "lengths")
            if why and (getattr(self.options, name) or getattr(given, name, None)):
                raise UsageError(
                    f"{flag_of(name)} cannot go into {model.title}, where {why}",
                    f"Fit and run without {flag_of(name)}, or write a table such as .zarr.",
                )
        return self._rewrite(reading, dim).warnings

    def _rewrite(self, reading: Reading | None, dim: int) -> Rewrite:
        assert reading and reading.model, "check comes first"
        return reading.model.rewrite(dim, self.value_type.name)

    def disk_bytes_for(
        self, reading: Reading | None, rows: int, dim: int, other_bytes: int, runner: Runner
    ) -> int:
        encoding, files = Encoding((), dim, self.value_type), self._rewrite(reading, dim).files
        size = sum(encoding.size(piece) for pieces in files.values() for piece in pieces)
        return size if self._writes_in_place(runner) else 2 * size

    def _writes_in_place(self, runner: Runner) -> bool:
        """Not from several machines: NFS clients overwrite each other's share of a page."""
        return self.location.is_local and not runner.is_cluster

    def write(self, output: Output) -> Seal | None:
        self._write_files(output, self._rewrite(output.reading, output.table.dim))
        return None

    def _write_files(self, output: Output, new: Rewrite) -> dict[str, HashedRange]:
        """Gives the hash of each file that one task wrote from end to end."""
        assert output.reading
        folder, runner = output.folder, output.runner
        copied = [p.file for pieces in new.files.values() for p in pieces if isinstance(p, Copied)]
        runner.check_storage(folder, list(dict.fromkeys([*output.reading.files, *copied])))
        encoding = Encoding(output.table.maps, output.table.dim, self.value_type)
        writes: list[Step] = []
        to_join: dict[str, slice] = {}
        whole: dict[str, int] = {}
        for number, (path, pieces) in enumerate(new.files.items()):
            name = f"{self.output}/{path}".rstrip("/")
            (folder / name).parent.make_dir()
            spans = [s for p in pieces for s in encoding.spans(p, runner.plan.sizes)]
            labels = [f"span-{number}-{index}" for index in range(len(spans))]
            if len(spans) == 1:
                whole[path] = len(writes)
                works = [partial(_write_whole, folder, name, spans[0])]
            elif self._writes_in_place(runner):
                offsets = list(accumulate((span.size for span in spans), initial=0))
                (folder / name).path.touch()
                with open((folder / name).url, "r+b") as file:
                    system.resize(file, offsets[-1])
                placed = zip(spans, offsets, strict=False)
                works = [partial(_write_range, folder, name, span, at) for span, at in placed]
            else:
                to_join[path] = slice(len(writes), len(writes) + len(spans))
                named = zip(labels, spans, strict=True)
                works = [partial(_write_segment, folder, label, span) for label, span in named]
            writes += map(Step, labels, works, (span.rows for span in spans))
        results = run_steps("write", writes, folder, runner)
        hashes = {path: results[index].written[0] for path, index in whole.items()}
        joins = []
        for path, steps in to_join.items():
            segments = [written for done in results[steps] for written in done.written]
            work = partial(_join, folder, f"{self.output}/{path}".rstrip("/"), segments)
            joins.append(Step(f"assembled-{steps.start}", work))
        joined = run_steps("assemble", joins, folder, runner) if joins else []
        return hashes | {path: done.written[0] for path, done in zip(to_join, joined, strict=True)}


class ModelFolder(ModelFile):
    suffix = "/"

    @property
    def destination(self) -> Destination:
        return ModelFolderDestination(self.location)

    def write(self, output: Output) -> Seal:
        folder, new = output.folder, self._rewrite(output.reading, output.table.dim)
        for path in list(filter(is_left_by_readers, new.files)):
            del new.files[path]
        for path in new.folders:
            (folder / f"{self.output}/{path}").make_dir()
        hashes, entries = self._write_files(output, new), {}
        for path in sorted(new.files):
            file = hashes.get(path) or hashed_file(folder, f"{self.output}/{path}")
            entries[path] = PartEntry(0, file.length, file.digest)
        return lambda record: write_file(
            folder, STAGED_MANIFEST, DatasetManifest(entries, record).to_bytes()
        )


def _write_whole(folder: Location, name: str, span: Span) -> Done:
    return _write_buffers(folder, name, span.buffers(), span.size)


def _join(folder: Location, name: str, segments: list[HashedRange]) -> Done:
    buffers = (segment.read(folder) for segment in interruptible(segments))
    return _write_buffers(folder, name, buffers, sum(segment.length for segment in segments))


def _write_buffers(folder: Location, name: str, buffers: Iterator[Any], size: int) -> Done:
    with (folder / name).create(staging=folder, expected_size=size) as file:
        hashing = HashingWriter(file)
        for data in buffers:
            hashing.write(data)
    return Done([hashing.cut(name)])


def _write_segment(folder: Location, name: str, span: Span) -> Done:
    """Each buffer has its own hash, so that joining holds no more than one."""
    with (folder / name).create() as file:
        hashing, written = HashingWriter(file), []
        for data in span.buffers():
            hashing.write(data)
            written.append(hashing.cut(name))
    return Done(written)


def _write_range(folder: Location, name: str, span: Span, offset: int) -> Done:
    with open((folder / name).url, "r+b") as file:
        file.seek(offset)
        hashing = HashingWriter(file, offset)
        for data in span.buffers():
            hashing.write(data)
            write_behind(file)
    return Done([hashing.cut(name)])
