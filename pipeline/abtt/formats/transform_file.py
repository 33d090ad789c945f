"""The result of `abtt fit`: the table's map, and none of its rows."""

from abtt.engine.runner import Runner
from abtt.formats.sink import Output, Sink
from abtt.publish.file import TransformDestination
from abtt.storage.checkpoint import write_file
from abtt.store.npz import refuse_name_of_an_export, transform_to_bytes
from abtt.table.request import VECTORS_ONLY, Needs


class TransformFile(Sink):
    format, suffix = "transform", ".npz"
    published_as = TransformDestination

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_name_of_an_export(self.location)

    @property
    def needs(self) -> Needs:
        return VECTORS_ONLY

    def disk_bytes(self, rows: int, dim: int, other_bytes: int, runner: Runner) -> int:
        return 0

    def write(self, output: Output) -> None:
        write_file(output.folder, self.output, transform_to_bytes(output.table.maps[-1]))
