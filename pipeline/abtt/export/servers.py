"""Lays a saved sentence-transformers model out as text-embeddings-inference and vLLM read it.

They do not use the library. They read its files, know its layers by their older names only, and
run the transformer, the pooling and each Dense layer. They normalise last, if at all.
"""

import json
import re
from pathlib import Path
from typing import Any

from abtt.formats.models.model import MODULES

_LAYERS = ("Transformer", "Pooling", "Dense", "Normalize")
_POOLING_SWITCHES = {"cls": "cls_token", "mean": "mean_tokens", "lasttoken": "lasttoken"}


def warning_about(layers: list[str], has_offset: bool) -> str | None:
    """`layers` come before the map. Scaling a vector first turns its image only if it is offset."""
    followed = "Transformer Pooling( Dense)*" + "( Normalize)?" * (not has_offset)
    if layers[0] != "Transformer" or re.fullmatch(followed, " ".join(layers)):
        return None
    skipped = next((kind for kind in layers if kind not in _LAYERS), "Normalize")
    return (
        "text-embeddings-inference and vLLM would give wrong vectors, since they skip the "
        f"{skipped} layer before the transform; with them, serve the original model and apply "
        "an .onnx export to its output"
    )


def _prepend(file: Path, settings: dict[str, Any]) -> None:
    file.write_text(json.dumps(settings | json.loads(file.read_bytes()), indent=2))


def lay_out(folder: Path, model: Any) -> None:
    """sentence-transformers reads these names and settings too."""
    modules = json.loads((folder / MODULES).read_bytes())
    for module, layer in zip(modules, model, strict=True):
        own = folder / module["path"]
        if (kind := type(layer).__name__) in _LAYERS:
            module["type"] = f"sentence_transformers.models.{kind}"
        if kind == "Transformer":
            limit = {"max_seq_length": layer.max_seq_length, "do_lower_case": layer.do_lower_case}
            _prepend(own / layer.config_file_name, limit)
        if kind == "Pooling":
            names = _POOLING_SWITCHES.items()
            switches = {f"pooling_mode_{name}": layer.pooling_mode == mode for mode, name in names}
            _prepend(own / "config.json", switches)
    (folder / MODULES).write_text(json.dumps(modules, indent=2))
