"""Every format that can be read, with how it is recognised. The first that fits is taken."""

from dataclasses import dataclass
from typing import Literal

Container = Literal["binary", "text", "folder", "parts", "hub"]


@dataclass(frozen=True)
class Format:
    """One way to read a source. It fits a source that passes each of the tests that it sets.

    Functions are given as "module:function" below `abtt.formats`, and imported on use. Those of
    a file take its `Origin`, and those of a folder or a hub model take its `Location`.
    The reader of a table in many files takes the `PartFiles` that `find_parts` gave its name.
    """

    name: str  # for --from
    kind: Container
    read: str  # also takes the `Request` and, for a file, a spool folder; returns a `Reading`
    magic: bytes = b""  # a pattern for a file's first bytes
    suffix: str = ""  # of a file whose content is too plain to tell; --from stands in for it
    holds: str = ""  # a function that tests the list of names in a folder
    sniff: str = ""  # a function that tests the source in any other way
    options: tuple[str, ...] = ()  # those of `OWN_OPTIONS` that it takes


OWN_OPTIONS = ("table", "vocab", "tensor", "word_column", "vector_column")
_MATRIX, _TENSORS, _COLUMNS = ("vocab",), ("vocab", "tensor"), ("word_column", "vector_column")

# fmt: off
FORMATS = (
    # These two have no true magic, but the top byte of their dimension is zero.
    Format("fvecs", "binary", "arrays.ann:read_fvecs", rb".{3}\0", ".fvecs", options=_MATRIX),
    Format("fbin", "binary", "arrays.ann:read_fbin", rb".{7}\0", ".fbin", options=_MATRIX),
    Format("fasttext", "binary", "models.fasttext:read", magic=rb"\xba\x16\x4f\x2f"),
    Format("npy", "binary", "arrays.npy:read", magic=rb"\x93NUMPY", options=_MATRIX),
    Format("safetensors", "binary", "arrays.safetensors:read", magic=rb"....\0{4}\{",
           options=_TENSORS),
    # PARE starts an encrypted file. Text can start so too, but with no control character after.
    Format("parquet", "binary", "parquet.read:read",
           magic=rb"PAR[1E].{0,59}[\x00-\x08\x0e-\x1a\x1c-\x1f]", options=_COLUMNS),
    # A file, which Feather is too, or a stream.
    Format("arrow", "binary", "tabular.arrow_files:read", options=_COLUMNS,
           magic=rb"ARROW1\0\0|\xff{4}...\0...\0"),
    Format("word2vec-binary", "binary", "word2vec.binary:read", sniff="word2vec.sniff:is_binary"),
    Format("jsonl", "text", "jsonl.read:read", sniff="impostors:is_json_lines",
           options=_COLUMNS),
    Format("word2vec-text", "text", "text.rows:read", sniff="text.layout:has_header"),
    Format("csv", "text", "csv.read:read", sniff="text.layout:is_csv", options=_COLUMNS),
    Format("glove", "text", "text.rows:read", sniff="text.layout:spaced_numbers"),
    Format("zarr", "folder", "zarr.read:read", holds="zarr.read:is_zarr",
           options=_TENSORS),
    Format("spacy", "folder", "models.spacy:read", holds="models.spacy:is_pipeline"),
    Format("model", "folder", "models.model:read", holds="models.model:is_model_folder",
           options=_TENSORS),
    *(Format(name, "parts", "folders.data_set:read", options=_COLUMNS)
      for name in ("parquet", "arrow", "jsonl", "csv")),
    Format("npy", "parts", "folders.shards:read", options=_MATRIX),
    Format("model", "hub", "models.model:read", options=_TENSORS),
)
# fmt: on


def names(*kinds: Container) -> list[str]:
    """Of the formats of these kinds, or of all."""
    return list(dict.fromkeys(form.name for form in FORMATS if not kinds or form.kind in kinds))
