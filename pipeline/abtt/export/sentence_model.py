"""A sentence-transformers model with the transform appended as a layer."""

import posixpath
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from abtt.api.plain_form import plain_form
from abtt.engine.monitor import Monitor
from abtt.errors import InputError, UsageError, printable, redacted, require
from abtt.export import servers
from abtt.formats.models.model import MODULES, Model
from abtt.formats.side.vocabulary import read_json
from abtt.maths.affine import AffineMap
from abtt.publish.commit import publish
from abtt.publish.destination import Destination, StagedResult
from abtt.publish.workspace import Workspace
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location

_WEIGHTLESS = (".Pooling", ".Normalize")
_SAFE_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
_PICKLED_WEIGHTS = ("pytorch_model.bin", "pytorch_model.bin.index.json", "adapter_model.bin")


class _ExportedModel(Destination):
    """An export is no job: it has no record or manifest, and is always written again."""

    kind = "a sentence-transformers model"

    def _may_replace_folder(self, workspace: Workspace) -> bool:
        names = self.location.children()
        return not names or MODULES in names


def _check_layers(model: Model) -> None:
    """The library would fall back on a pickle for any layer that has no safetensors."""
    listing = model.file(MODULES)
    modules = listing and read_json(listing)
    if not isinstance(modules, list) or not all(isinstance(each, dict) for each in modules):
        raise InputError(
            f"{model.location} is not a sentence-transformers model: no {MODULES} lists layers",
            "Give a folder that SentenceTransformer.save wrote, or hf://OWNER/MODEL.",
        )
    if any(str(module.get("type")).endswith(("Router", "Asym")) for module in modules):
        raise InputError(
            f"{model.location} has a router, whose layers differ from one kind of text to another",
            "Export to .onnx, and run that on the model's output.",
        )
    weighted = (each for each in modules if not str(each.get("type")).endswith(_WEIGHTLESS))
    for folder in (str(module.get("path", "")) for module in weighted):
        safe, pickled = (
            (model.file(posixpath.join(folder, name)) for name in names)
            for names in (_SAFE_WEIGHTS, _PICKLED_WEIGHTS)
        )
        if not any(safe) and any(pickled):
            raise InputError(
                f"{model.location / folder} has its weights only as a pickle, which could run "
                "code when loaded",
                "If you trust the model, load it and save it again, which writes safetensors.",
            )


def _load(location: Location) -> Any:
    if not (location.is_local or location.is_hub_model):
        raise UsageError(f"{location} cannot be a model", "Give a folder, or hf://OWNER/MODEL.")
    with expected_failures(location, reading=True):
        _check_layers(model := Model(location))
        name, commit = location.url, None
        if location.is_hub_model:
            name, commit = name.removeprefix("hf://").partition("@")[0], model.version()
    library = require("sentence_transformers", "export")
    try:
        return library.SentenceTransformer(
            name, device="cpu", revision=commit, model_kwargs={"use_safetensors": True}
        )
    except Exception as error:  # each kind of layer fails in its own way
        raise InputError(
            f"sentence-transformers cannot load {location}: {printable(redacted(str(error)))}",
            "Check that the model is whole. One that needs its own code is never run.",
        ) from None


def _was_fitted_on(affine: AffineMap, table: np.ndarray) -> bool:
    """Or on its first rows. A few columns of the mean are enough to tell."""
    mean = (affine.profile or affine).mean[:64]
    sums = np.cumsum(table[:, :64], axis=0)
    lengths = np.linalg.norm(sums, axis=1) * np.linalg.norm(mean)
    return bool((sums @ mean > 0.999 * lengths).any())


def _with_map(location: Location, affine: AffineMap, dtype: str | None, monitor: Monitor) -> Any:
    matrix, bias = plain_form(replace(affine, normalize=False), "a sentence-transformers layer")
    model = _load(location)
    import torch
    from sentence_transformers.sentence_transformer.modules import Dense, Normalize

    if next(model.parameters()).dtype == torch.float16 and not dtype:
        monitor.warn(f"{location} becomes float32; --dtype float16 keeps its type")
    model.float()
    if model.truncate_dim:
        raise UsageError(
            f"{location} cuts its vectors short after its last layer",
            "Save it without truncate_dim, and reduce the dimensions with --dim.",
        )
    if (dim := len(model.encode("a", show_progress_bar=False))) != affine.dim:
        raise InputError(
            f"the transform takes {affine.dim} dimensions, and {location} gives {dim}",
            "Fit the transform on sentences that this model encoded.",
        )
    if isinstance(model[-1], Normalize) and not affine.normalize:
        monitor.warn(
            f"{location} gives vectors of length 1, and the new model does not, since the "
            "transform does not; compare them by cosine"
        )
    kinds = torch.nn.Embedding | torch.nn.EmbeddingBag
    tables = (each.weight.detach().numpy() for each in model.modules() if isinstance(each, kinds))
    # A mean of rows that nothing follows lies where the rows do.
    if len(model) > 1 and any(_was_fitted_on(affine, t) for t in tables if t.shape[1] == dim):
        raise InputError(
            f"the transform was fitted on the token table of {location}, whose rows are not like "
            "its sentence vectors",
            "Fit on sentences that the model encoded.",
        )
    if warning := servers.warning_about([type(each).__name__ for each in model], any(bias)):
        monitor.warn(warning)
    layer = Dense(affine.dim, affine.output_dim, activation_function=torch.nn.Identity())
    layer.linear.load_state_dict({"weight": torch.tensor(matrix.T), "bias": torch.tensor(bias)})
    model.append(layer)
    if affine.normalize:
        model.append(Normalize())
    return model.half() if dtype == "float16" else model


def _save(model: Any, folder: Path) -> None:
    model.save(str(folder), create_model_card=False)
    servers.lay_out(folder, model)
    for weights in folder.rglob("*.safetensors"):  # which their library lets only the owner read
        shutil.copymode(folder / MODULES, weights)


def write_sentence_model(
    affine: AffineMap,
    model: Location,
    dest: Location,
    overwrite: bool,
    dtype: str | None,
    monitor: Monitor,
    sources: list[Location],
) -> None:
    if not dest.is_local:
        raise UsageError(f"a model cannot be written to {dest}", "Give a folder on this machine.")
    folder = _ExportedModel(dest)
    workspace = Workspace(folder.location, sources)
    with expected_failures(dest):
        folder.refuse_harm_to([model])
        with workspace.held(resumable=False):
            folder.refuse_unless_free(overwrite, workspace)
            staged = workspace.folder_for("export") / "model"
            staged.remove()
            _save(_with_map(model, affine, dtype, monitor), Path(staged.url))
            publish(folder, StagedResult(staged, {}), workspace)
