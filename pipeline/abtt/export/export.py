"""Picks the form that a destination asks for, and writes it whole."""

import posixpath
from typing import Any

from abtt.errors import DestinationExistsError, UsageError
from abtt.export.faiss_transform import faiss_bytes
from abtt.export.onnx_graph import onnx_bytes
from abtt.export.sentence_model import write_sentence_model
from abtt.files.location import Location
from abtt.files.small import write_whole
from abtt.files.tree import would_change
from abtt.formats.npz import load_map, transform_id
from abtt.passes.monitor import Monitor

_FILES = {".onnx": onnx_bytes, ".faiss": faiss_bytes}


def export(
    transform: Location, dest: Location, model: Location | None, overwrite: bool
) -> dict[str, Any]:
    suffix = posixpath.splitext(dest.name)[1].lower()
    if dest.is_http or (suffix in _FILES) == (model is not None):
        raise UsageError(
            f"the transform cannot be exported {'with --model ' if model else ''}to {dest}",
            "End OUT in .onnx or .faiss, or give --model and a folder.",
        )
    if would_change(transform, dest):
        raise DestinationExistsError(
            f"writing {dest} would change the transform {transform}", "Write to another place."
        )
    affine, monitor = load_map(transform), Monitor()
    if model:
        write_sentence_model(affine, model, dest, overwrite, monitor)
    else:
        write_whole(dest, _FILES[suffix](affine), overwrite)
    return {
        "status": "done",
        "dest": str(dest),
        "format": "sentence-transformers" if model else suffix[1:],
        "dimensions": affine.dim,
        "output_dimensions": affine.output_dim,
        "transform": {"id": transform_id(affine), "path": str(transform)},
        "warnings": monitor.warnings,
    }
