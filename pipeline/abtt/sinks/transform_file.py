"""The result of `abtt fit`: the table's map, and none of its rows."""

from abtt.files.checkpoint import write_file
from abtt.formats.npz import refuse_name_of_an_export, transform_to_bytes
from abtt.passes.runner import Runner
from abtt.publish.file import TransformDestination
from abtt.sinks.sink import Output, Sink


class TransformFile(Sink):
    format, suffix = "transform", ".npz"
    published_as = TransformDestination

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_name_of_an_export(self.location)

    def disk_bytes(self, rows: int, dim: int, other_bytes: int, runner: Runner) -> int:
        return 0

    def write(self, output: Output) -> None:
        write_file(output.folder, self.output, transform_to_bytes(output.table.maps[-1]))
