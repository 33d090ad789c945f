"""Transforms and moments as plain .npz files. Nothing in them is ever unpickled."""

import io
import tokenize
import zipfile
import zlib
from dataclasses import fields
from typing import Any

import numpy as np

from abtt.errors import InputError, UsageError, quoted
from abtt.maths.affine import AffineMap, unit_rows
from abtt.maths.drift import Profile
from abtt.maths.lengths import CountLengths, Lengths, RankedTable, RankLengths
from abtt.maths.moments import Moments
from abtt.maths.signature import Signature
from abtt.maths.value_types import VALUE_TYPES
from abtt.storage.digest import digest
from abtt.storage.failures import expected_failures
from abtt.storage.location import Location
from abtt.store.pointer import newest
from abtt.store.versioned import refuse_newer
from abtt.table.limits import CHECK_THE_FILE

TRANSFORM_VERSION = 3  # 2 added the lengths; 3 `dtype`, `unasked`, `mean_direction`, a signature
_SWITCHES = ("normalize", "keep_zero_rows")
_ZIP_MAGIC = b"PK\x03\x04"
_DAMAGE = (ValueError, TypeError, LookupError, OSError, EOFError, SyntaxError, MemoryError)
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, tokenize.TokenError)


def _packed(**arrays: object) -> bytes:
    out = io.BytesIO()
    np.savez(out, **arrays)  # type: ignore[arg-type]
    return out.getvalue()


def _arrays_of(lengths: Lengths | None) -> dict[str, np.ndarray]:
    if lengths is None:
        return {}
    if isinstance(lengths, RankLengths):
        return {"ranked_tables": np.array(lengths.tables, "<u8")}
    return {
        "word_hashes": lengths.hashes.astype("<u8"),
        "word_probabilities": lengths.probabilities.astype("<f8"),
    }


def _lengths_in(file: Any) -> Lengths | None:
    if "ranked_tables" in file:
        tables = file["ranked_tables"]
        if tables.dtype != "<u8" or tables.shape[1:] != (3,) or not tables[0, 0]:
            raise ValueError("its ranked tables have a wrong shape or value")
        return RankLengths(tuple(RankedTable(*table) for table in tables.tolist()))
    if "word_hashes" not in file and file["format_version"] != 2:
        return None
    hashes, shares = file["word_hashes"], file["word_probabilities"].astype("f8")
    fits = hashes.dtype == "<u8" and hashes.shape == shares.shape == (max(1, len(hashes)),)
    if not (fits and (hashes[1:] > hashes[:-1]).all() and ((shares >= 0) & (shares <= 1)).all()):
        raise ValueError("its words' probabilities have a wrong shape or value")
    return CountLengths(hashes, shares)


def refuse_name_of_an_export(file: Location) -> None:
    if file.name.lower().endswith((".onnx", ".faiss", ".sql")):
        raise UsageError(
            f"{file} is named like an export, and a transform is an .npz file",
            "Save it as T.npz, and then run: abtt export T.npz OUT",
        )


def _prefixed(prefix: str, record: Profile | Signature | None) -> dict[str, Any]:
    return {f"{prefix}_{key}": value for key, value in vars(record).items()} if record else {}


def transform_to_bytes(affine: AffineMap) -> bytes:
    optional = {"matrix": affine.matrix, "mean_direction": affine.mean_direction}
    return _packed(
        format_version=TRANSFORM_VERSION,
        method=affine.method,
        mean=affine.mean,
        components=affine.components,
        shrink=affine.shrink,
        offset=affine.offset,
        normalize=affine.normalize,
        keep_zero_rows=affine.keep_zero_rows,
        dtype=affine.dtype or "",
        unasked=np.array(affine.unasked, "U"),
        **_arrays_of(affine.lengths),
        **{key: array for key, array in optional.items() if array is not None},
        **_prefixed("profile", affine.profile),
        **_prefixed("signature", affine.signature),
    )


def transform_id(affine: AffineMap) -> str:
    """A hash of all that decides what it does to a vector, before that is stored as a type."""
    arrays = (affine.mean, affine.components, affine.shrink, affine.offset, affine.matrix)
    values = (np.ascontiguousarray(array, "<f8") for array in arrays if array is not None)
    switches = bytes([affine.normalize, affine.keep_zero_rows])
    return digest(*values, switches, *_arrays_of(affine.lengths).values())


def _profile_in(file: Any, dim: int) -> Profile | None:
    if "profile_mean" not in file:
        return None
    mean, directions, variances = (file[f"profile_{f.name}"].astype("f8") for f in fields(Profile))
    is_finite = all(np.isfinite(array).all() for array in (mean, directions, variances))
    shapes = (mean.shape, directions.shape[1:], variances.shape)
    if shapes != ((dim,), (dim,), (2,)) or not is_finite or variances.min() <= 0:
        raise ValueError("its profile has a wrong shape or value")
    return Profile(mean, directions, variances)


def _signature_in(file: Any, dim: int, profile: Profile | None) -> Signature | None:
    if "signature_directions" not in file:
        return Signature.of_profile(profile) if profile and file["format_version"] < 3 else None
    arrays = [file[f"signature_{field.name}"].astype("f8") for field in fields(Signature)]
    directions, offsets, spreads, length, ordinary, is_whole = arrays
    count = len(directions)
    fits = [array.shape for array in arrays] == [(count, dim), (count,), (count,), (), (dim,), ()]
    if not (fits and all(np.isfinite(array).all() for array in arrays)):
        raise ValueError("its signature has a wrong shape or value")
    return Signature(directions, offsets, spreads, float(length), ordinary > 0, bool(is_whole))


def transform_from_bytes(data: bytes, name: object) -> AffineMap:
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as file:
            version = int(file["format_version"])
            refuse_newer(name, version, TRANSFORM_VERSION)
            names = ("mean", "components", "shrink", "offset", "matrix", "mean_direction")
            arrays: dict[str, Any] = {key: file[key].astype("f8") for key in names if key in file}
            profile = _profile_in(file, dim := len(arrays["mean"]))
            if profile and str(file["method"]) == "rotate" and "mean_direction" not in arrays:
                # A weighted fit took out another mean than the profile's.
                left_out = profile.mean - arrays["matrix"] @ (profile.mean @ arrays["matrix"])
                [arrays["mean_direction"]] = unit_rows(left_out[None])
            affine = AffineMap(
                method=str(file["method"]),
                normalize=bool(file["normalize"]),
                keep_zero_rows=bool(file["keep_zero_rows"]),
                profile=profile,
                signature=_signature_in(file, dim, profile),
                lengths=_lengths_in(file),
                dtype=str(file.get("dtype", "")) or None,
                unasked=tuple(name for name in _SWITCHES if name in list(file.get("unasked", ()))),
                **arrays,
            )
        _check(affine, arrays)
    except InputError:
        raise
    except _DAMAGE + _ZIP_DAMAGE as error:
        raise InputError(
            f"{name} is not a transform, or is damaged ({quoted(str(error))})",
            "Give a file that abtt fit wrote, or a result with the hidden .NAME.abtt-kept folder "
            "beside it. The order is: abtt apply TRANSFORM SOURCE DEST.",
        ) from None
    return affine


def load_map(location: Location) -> AffineMap:
    location = newest(location)
    with expected_failures(location, reading=True):
        is_folder = location.is_local and location.is_dir()
    if is_folder:
        raise InputError(
            f"{location} is a folder, not a transform",
            "Give the file from abtt fit, or a result of abtt run.",
        )
    with expected_failures(location, reading=True), location.open() as file:
        # A table given here by mistake must not be read whole.
        magic = file.read(len(_ZIP_MAGIC))
        return transform_from_bytes(magic + file.read() if magic == _ZIP_MAGIC else magic, location)


def _check(affine: AffineMap, arrays: dict[str, np.ndarray]) -> None:
    if affine.dtype not in (None, *VALUE_TYPES):
        raise ValueError("its dtype is unknown")
    dim, count = affine.dim, len(affine.shrink)
    output_dim = dim if affine.matrix is None else affine.output_dim
    shapes = {
        "mean": (dim,),
        "mean_direction": (dim,),
        "components": (count, dim),
        "shrink": (count,),
        "offset": (output_dim,),
        "matrix": (dim, output_dim),
    }
    for key, array in arrays.items():
        if array.shape != shapes[key] or not np.isfinite(array).all() or not dim * output_dim:
            raise ValueError(f"{key} has a wrong shape or value")


def moments_to_bytes(moments: Moments) -> bytes:
    """Of the rows that are not zero."""
    return _packed(
        rows=moments.rows,
        weight=moments.weight,
        mean=moments.mean,
        covariance=moments.covariance,
        skips_zero_rows=True,
    )


def moments_from_bytes(data: bytes, name: object, skips_zero_rows: bool) -> Moments | None:
    """None if they treat zero rows the other way."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(data), allow_pickle=False) as file:
            if bool(file.get("skips_zero_rows", False)) != skips_zero_rows:
                return None
            rows, weight = int(file["rows"]), float(file["weight"])
            return Moments(rows, weight, file["mean"], file["covariance"])
    except _DAMAGE + _ZIP_DAMAGE:
        raise InputError(f"{name} is damaged", CHECK_THE_FILE) from None
