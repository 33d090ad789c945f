"""Picks the form that a destination asks for, and writes it whole."""

import posixpath
from typing import Any

import numpy as np

from abtt.api.plain_form import plain_form
from abtt.api.transform import Transform
from abtt.engine.monitor import Monitor
from abtt.errors import DestinationExistsError, UsageError, require
from abtt.export.onnx_graph import onnx_bytes
from abtt.export.sentence_model import write_sentence_model
from abtt.export.sql import column_type, function_name, sql_bytes
from abtt.maths.affine import AffineMap
from abtt.sources.results import transform_file
from abtt.storage.address import takes_storage_options
from abtt.storage.location import Location
from abtt.storage.small import write_whole
from abtt.storage.tree import would_change
from abtt.store.npz import load_map, transform_id


def _faiss_bytes(affine: AffineMap) -> bytes:
    """A file for `faiss.read_VectorTransform`."""
    matrix, bias = plain_form(affine, "a faiss VectorTransform")
    faiss = require("faiss", "export")
    linear = faiss.LinearTransform(affine.dim, affine.output_dim, True)
    faiss.copy_array_to_vector(matrix.T.astype(np.float32).ravel(), linear.A)
    faiss.copy_array_to_vector(bias.astype(np.float32), linear.b)
    linear.is_trained = True
    writer = faiss.VectorIOWriter()
    faiss.write_VectorTransform(linear, writer)
    return faiss.vector_to_array(writer.data).tobytes()


_FILES = {".onnx": onnx_bytes, ".faiss": _faiss_bytes}


@takes_storage_options
def export(
    transform: Any,
    dest: Any,
    model: Any = None,
    overwrite: bool = False,
    dtype: str | None = None,
    *,
    storage_options: Any = None,
) -> dict[str, Any]:
    """Write a `Transform`, or its file, as .onnx, .faiss or .sql, or as a `model`'s last step."""
    file = None if isinstance(transform, Transform) else Location.parse(transform)
    dest, model = Location.parse(dest), Location.parse(model) if model else None
    stem, suffix = posixpath.splitext(dest.name)
    suffix = suffix.lower()
    if dest.is_http or (suffix in (*_FILES, ".sql")) == (model is not None):
        raise UsageError(
            f"the transform cannot be exported {'with --model ' if model else ''}to {dest}",
            "End OUT in .onnx, .faiss or .sql, or give --model and a folder.",
        )
    function = function_name(stem) if suffix == ".sql" else None
    if function and dtype:
        raise UsageError(
            "a SQL function gives the type that its transform was fitted with",
            "Give --dtype to fit instead.",
        )
    if dtype not in (None, "float32") and not (model and dtype == "float16"):
        raise UsageError(
            "an export is in float32, and only a model can be in float16", "Leave out --dtype."
        )
    if file and would_change(file, dest):
        raise DestinationExistsError(
            f"writing {dest} would change the transform {file}", "Write to another place."
        )
    sources = [transform_file(file)] if file else []
    affine, monitor = load_map(*sources) if file else transform._affine, Monitor()
    if model:
        write_sentence_model(affine, model, dest, overwrite, dtype, monitor, sources)
    elif function:
        write_whole(dest, sql_bytes(affine, function), overwrite, sources)
    else:
        write_whole(dest, _FILES[suffix](affine), overwrite, sources)
        if suffix == ".faiss" and affine.normalize:
            monitor.warn(
                "a faiss VectorTransform gives each row's direction, and cannot scale it to "
                "length 1; put faiss.NormalizationTransform after it"
            )
    return {
        "status": "done",
        "dest": str(dest),
        "format": "sentence-transformers" if model else suffix[1:],
        "dimensions": affine.dim,
        "output_dimensions": affine.output_dim,
        "transform": {"id": transform_id(affine), "path": file and str(file)},
        **({"function": function, "column_type": column_type(affine)} if function else {}),
        "warnings": monitor.warnings,
    }
