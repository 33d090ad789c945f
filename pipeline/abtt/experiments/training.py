"""The one training loop, with its device, seeding and checkpoints."""

import io
import json
import math
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from abtt.engine.monitor import Advance
from abtt.errors import DestinationExistsError, InputError
from abtt.experiments.presets import Preset
from abtt.storage.location import Location
from abtt.storage.small import write_whole


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def tensor(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, device=device())


def seeded(seed: int, build: Callable[[], torch.nn.Module]) -> torch.nn.Module:
    torch.manual_seed(seed)
    torch.backends.cudnn.deterministic = True
    return build().to(device())


@dataclass(frozen=True)
class Checkpoint:
    """Plain arrays in an .npz, where torch.save would write a pickle."""

    file: Location
    key: str  # names the settings and data that it belongs to

    def save(self, model: torch.nn.Module, optimizer: Any, history: list[float]) -> None:
        state = {f"model/{name}": value for name, value in model.state_dict().items()}
        for index, slots in optimizer.state_dict()["state"].items():
            state |= {f"optimizer/{index}/{name}": value for name, value in slots.items()}
        arrays = {name: value.cpu().numpy() for name, value in state.items() if value is not None}
        about = json.dumps({"format_version": 1, "key": self.key, "history": history})
        np.savez(out := io.BytesIO(), about=about, **arrays)
        write_whole(self.file, out.getvalue(), overwrite=True)

    def restore(self, model: torch.nn.Module, optimizer: Any) -> list[float]:
        if not self.file.exists():
            return []
        remedy = "Delete it to start afresh, or choose another --checkpoints folder."
        try:
            with np.lib.npyio.NpzFile(io.BytesIO(self.file.read_bytes())) as saved:
                about = json.loads(str(saved["about"]))
                state = {name: torch.tensor(saved[name]) for name in saved if name != "about"}
        except (ValueError, LookupError, OSError, EOFError, zipfile.BadZipFile):
            raise InputError(f"the checkpoint {self.file} is damaged", remedy) from None
        if about.get("key") != self.key:
            raise DestinationExistsError(f"{self.file} is from other vectors or settings", remedy)
        model.load_state_dict({name: state[f"model/{name}"] for name in model.state_dict()})
        slots: dict[int, dict[str, torch.Tensor]] = {}
        for name, value in state.items():
            if name.startswith("optimizer/"):
                _, index, slot = name.split("/")
                slots.setdefault(int(index), {})[slot] = value
        optimizer.load_state_dict(optimizer.state_dict() | {"state": slots})
        return about["history"]


@contextmanager
def _denormals_flushed() -> Iterator[None]:
    """Fading gradients end up denormal, which is slow. NumPy obeys this too, so it is undone."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@_denormals_flushed()
def train(
    model: torch.nn.Module,
    preset: Preset,
    seed: int,
    batches: Callable[[np.random.Generator], Sequence[Any]],
    loss: Callable[[Any], torch.Tensor],
    assess: Callable[[], float],
    advance: Advance,  # told of each epoch's share, in percent
    checkpoint: Checkpoint | None = None,
) -> list[float]:
    """Returns what `assess` said after each epoch."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = getattr(torch.optim, preset.optimizer)(weights, lr=preset.rate(0))
    history = checkpoint.restore(model, optimizer) if checkpoint else []
    advance(100 * len(history))
    for epoch in range(len(history), preset.epochs):
        # Seeded by epoch, so that a resumed run is the same as an unbroken one.
        rng = np.random.default_rng([seed, epoch])
        torch.manual_seed(int(rng.integers(2**31)))
        for group in optimizer.param_groups:
            group["lr"] = preset.rate(epoch)
        model.train()
        todo = batches(rng)
        for done, batch in enumerate(todo):
            optimizer.zero_grad()
            loss(batch).backward()
            if preset.clip:
                torch.nn.utils.clip_grad_norm_(weights, preset.clip)
            optimizer.step()
            advance(100 * (done + 1) // len(todo) - 100 * done // len(todo))
        model.eval()
        with torch.no_grad():
            history.append(assess())
        if not math.isfinite(history[-1]):
            raise InputError(f"training diverged in epoch {epoch + 1}", "Try --normalize.")
        if checkpoint:
            checkpoint.save(model, optimizer, history)
    model.eval()
    return history
