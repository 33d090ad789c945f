"""A model of the source's own kind: its files again, with the rows of its table mapped."""

from typing import Any

from abtt.engine.assembling import NewFile, assemble, writes_in_place
from abtt.engine.runner import Runner
from abtt.errors import UsageError
from abtt.formats.models.kind import Copied, Rewrite
from abtt.formats.models.spans import Encoding
from abtt.formats.sink import Output, Sink
from abtt.maths.affine import AffineMap
from abtt.maths.value_types import ValueType
from abtt.options import flag_of
from abtt.publish.dataset import ModelFolderDestination, PartEntry, is_left_by_readers
from abtt.storage.digest import HashedRange, hashed_file
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.table.reading import Schema

_CHANGE_THE_WORDS = ("limit", "skip_bad_rows", "vocab", "tensor", "replace_whitespace")


class ModelFile(Sink):
    format, suffix = "model", ".bin"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in filter(self.asked.__contains__, _CHANGE_THE_WORDS):
            hint = " To fit on the first rows alone, pass --fit-rows." * (name == "limit")
            raise UsageError(
                f"--to model keeps the model's own words and rows, so {flag_of(name)} has no use",
                f"Leave it out.{hint}",
            )

    def holds(self, value_type: ValueType) -> bool:
        return value_type.is_float

    def for_source(self, source: Location) -> Sink:
        with expected_failures(source, reading=True):
            is_folder = source.is_hub_model or source.is_dir()
        return ModelFolder(**vars(self)) if is_folder else self

    def check(self, source: Schema | None, given: AffineMap | None, dim: int) -> list[str]:
        if source and not source.model and source.format == "model":
            raise UsageError(
                f"the token table of {source.name} is not written back, since the rest of the "
                "network depends on it",
                "Fit on the model's sentence vectors, and add that transform with abtt export.",
            )
        if not (source and (model := source.model)):
            raise UsageError(
                f"{source.name if source else 'the source'} is not a model that can be written",
                "--to model takes the path of a fastText .bin, or the folder of a spaCy pipeline, "
                "a model2vec model or a static model of sentence-transformers.",
            )
        if self.value_type not in model.value_types:
            raise UsageError(f"{model.title} has no {self.value_type.name}", "Leave out --dtype.")
        given = given and given.as_asked()
        for name in ("lengths", "normalize", "keep_zero_rows"):
            why = model.averages or "several words may share a row" * (name == "lengths")
            if why and (name in self.asked or getattr(given, name, None)):
                raise UsageError(
                    f"{flag_of(name)} cannot go into {model.title}, where {why}",
                    f"Fit and run without {flag_of(name)}, or write a table such as .zarr.",
                )
        warnings = self._rewrite(source, dim).warnings
        if model.is_float16 and "dtype" not in self.asked:
            warnings.append(f"{source.name} becomes float32; --dtype float16 keeps its type")
        return warnings

    def fitting_map(self, affine: AffineMap, source: Schema | None) -> AffineMap:
        """Only an affine map of the rows gives the same map of their averages."""
        return affine.as_asked() if source and source.model and source.model.averages else affine

    def _rewrite(self, source: Schema | None, dim: int) -> Rewrite:
        assert source and source.model, "check comes first"
        return source.model.rewrite(dim, self.value_type)

    def disk_bytes_for(
        self, source: Schema | None, rows: int, dim: int, other_bytes: int, runner: Runner
    ) -> int:
        encoding, files = Encoding((), dim, self.value_type), self._rewrite(source, dim).files
        size = sum(encoding.size(piece) for pieces in files.values() for piece in pieces)
        return size if writes_in_place(self.location, runner) else 2 * size

    def write(self, output: Output) -> Any:
        self._write_files(output, self._rewrite(output.reading, output.table.dim))

    def _write_files(self, output: Output, new: Rewrite) -> dict[str, HashedRange]:
        """Gives the hash of each file that one task wrote from end to end."""
        assert output.reading
        folder, runner = output.folder, output.runner
        copied = [p.file for pieces in new.files.values() for p in pieces if isinstance(p, Copied)]
        runner.check_storage(folder, list(dict.fromkeys([*output.reading.files, *copied])))
        encoding = Encoding(output.table.maps, output.table.dim, self.value_type)
        files = []
        for path, pieces in new.files.items():
            name = f"{self.output}/{path}".rstrip("/")
            (folder / name).parent.make_dir()
            stretches = [s for p in pieces for s in encoding.stretches(p, runner.plan.sizes)]
            files.append(NewFile(name, stretches))
        return assemble(files, folder, runner)


class ModelFolder(ModelFile):
    suffix = "/"
    published_as = ModelFolderDestination

    def write(self, output: Output) -> dict[str, PartEntry]:
        folder, new = output.folder, self._rewrite(output.reading, output.table.dim)
        for path in list(filter(is_left_by_readers, new.files)):
            del new.files[path]
        for path in new.folders:
            (folder / f"{self.output}/{path}").make_dir()
        hashes, entries = self._write_files(output, new), {}
        for path in sorted(new.files):
            name = f"{self.output}/{path}"
            file = hashes.get(name) or hashed_file(folder, name)
            entries[path] = PartEntry(0, file.length, file.digest)
        return entries
