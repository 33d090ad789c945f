"""S3's own requests, where fsspec has none that would do: listings, copies and conditional changes.

S3 checks a condition itself, by ETag. On other file systems the request is a plain one.
"""

import errno
import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

from abtt.storage.failures import at_storage
from abtt.storage.fingerprints import remote_fingerprint
from abtt.storage.location import Found, Location
from abtt.storage.together import together
from abtt.storage.uploads import part_size

_DELETES_AT_ONCE = 1000
_NAMES_ALIKE = 100
_USUAL_COPY_PART = 50 << 20
_MARKERS = ("ContinuationToken", "KeyMarker", "UploadIdMarker")
_CONDITION_FAILED = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey", "412")


def _call(place: Location, action: str, key_as: str | None = "Key", **parameters: Any) -> Any:
    fs, path = place.remote()
    bucket, key, _ = fs.split_path(path)
    return fs.call_s3(action, Bucket=bucket, **({key_as: key} if key_as else {}), **parameters)


def _code(error: OSError) -> str | None:
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")


def _conditional(place: Location, action: str, version: str, **parameters: Any) -> Any:
    """The server's answer, or None if the object has changed or gone."""
    try:
        return _call(place, action, IfMatch=version, **parameters)
    except OSError as error:
        if _code(error) == "NotImplemented":
            return _call(place, action, **parameters)
        if isinstance(error, FileNotFoundError) or _code(error) in _CONDITION_FAILED:
            return None
        raise


def _key(place: Location) -> str:
    fs, path = place.remote()
    return str(fs.split_path(path)[1])


def _pages(place: Location, action: str, prefix: str) -> Iterator[dict[str, Any]]:
    """A directory bucket takes only a prefix that ends in a slash, and lists in no order."""
    markers: dict[str, str] = {}
    while True:
        yield (page := _call(place, action, None, Prefix=prefix, **markers))
        markers = {name: page[f"Next{name}"] for name in _MARKERS if page.get(f"Next{name}")}
        if not page.get("IsTruncated"):
            return


def _fingerprints(page: dict[str, Any]) -> dict[str, dict[str, Any]]:
    listed = page.get("Contents", ())
    return {each["Key"]: remote_fingerprint({**each, "size": each["Size"]}) for each in listed}


def listing(folder: Location) -> dict[str, dict[str, Any]]:
    """`Location.listing`, without the two requests by which s3fs makes sure of an empty one."""
    if not folder.is_s3:
        return folder.listing()
    key = _key(folder)
    found: dict[str, dict[str, Any]] = {}
    with suppress(FileNotFoundError), at_storage(folder):
        for page in _pages(folder, "list_objects_v2", f"{key}/"):
            found |= _fingerprints(page)
    return {posixpath.relpath(name, key): found[name] for name in sorted(found)}


def names_that_start_like(place: Location) -> dict[str, Found] | None:
    """Those in its own folder. None if they are many, or if the server will not list them."""
    if not _key(place) or "?versionId=" in place.url:
        return None
    try:
        page = _call(place, "list_objects_v2", "Prefix", Delimiter="/", MaxKeys=_NAMES_ALIKE)
    except OSError as error:
        if _code(error):
            return None
        raise
    if page.get("IsTruncated"):
        return None
    files = _fingerprints(page)
    folders = {each["Prefix"].removesuffix("/") for each in page.get("CommonPrefixes", ())}
    return {posixpath.basename(k): Found(files.get(k), k in folders) for k in {*files, *folders}}


def replace_if(place: Location, version: str, data: bytes) -> str | None:
    """The new version, or None if the object was no longer at `version`."""
    if place.is_s3:
        answer = _conditional(place, "put_object", version, Body=data)
        return answer and answer["ETag"]
    with suppress(FileNotFoundError):
        if place.fingerprint()["version"] in (version, None):
            place.write_bytes(data)
            return str(place.fingerprint()["version"])
    return None


def require_deleting(folder: Location) -> None:
    """Raises if objects may not be deleted there."""
    if folder.is_s3:
        _call(folder / "absent", "delete_object")


def delete_if(place: Location, version: str) -> None:
    if place.is_s3:
        _conditional(place, "delete_object", version)
    else:
        place.remove()


def delete_listed(
    folder: Location, listing: Mapping[str, Any], before_each: Callable[[], object]
) -> None:
    """Delete the objects of a listing of `folder`, but none that has changed since."""

    def delete_one(name: str) -> None:
        before_each()
        delete_if(folder / name, listing[name]["version"])

    names = list(listing)
    if not folder.is_s3:
        together(delete_one, names, at_once=1)
        return
    prefix = _key(folder)
    for start in range(0, len(names), _DELETES_AT_ONCE):
        batch = names[start : start + _DELETES_AT_ONCE]
        objects = [{"Key": f"{prefix}/{name}", "ETag": listing[name]["version"]} for name in batch]
        before_each()
        try:
            answer = _call(
                folder, "delete_objects", None, Delete={"Objects": objects, "Quiet": True}
            )
        except OSError as error:
            # Servers with no batch delete refuse it with many codes. A true fault comes again.
            if not _code(error):
                raise
            together(delete_one, names[start:])
            return
        for failure in answer.get("Errors", ()):
            if failure.get("Code") not in _CONDITION_FAILED:
                number = errno.EACCES if failure.get("Code") == "AccessDenied" else errno.EIO
                raise OSError(
                    number, f"{failure.get('Key')} was not deleted: {failure.get('Code')}"
                )


def copy(source: Location, target: Location) -> str:
    """On the server. Gives the ETag of a small copy on S3, which need not be the original's."""
    fs, path = source.remote()
    target.parent.make_dir()
    if source.is_s3:
        bucket, key, _ = fs.split_path(path)
        try:
            answer = _call(target, "copy_object", CopySource={"Bucket": bucket, "Key": key})
            return str(answer["CopyObjectResult"]["ETag"])
        except OSError as error:
            if _code(error) not in ("InvalidRequest", "EntityTooLarge"):  # over 5 GB
                raise
    # s3fs copies in parts of 50 MiB, of which S3 allows too few for the largest files.
    part_bytes = part_size(fs.size(path)) if source.is_s3 else 0
    options = {"block": part_bytes} if part_bytes > _USUAL_COPY_PART else {}
    fs.cp_file(path, target.remote()[1], **options)
    return ""


def abort_uploads(folder: Location, names: Collection[str], before_each: Callable[[], Any]) -> None:
    """Those at or below these names. They cost money, and their run could still finish them."""
    prefix = posixpath.join(_key(folder), "")
    with suppress(PermissionError, FileNotFoundError):
        for page in list(_pages(folder, "list_multipart_uploads", prefix)):
            for upload in page.get("Uploads", ()):
                if upload["Key"].removeprefix(prefix).partition("/")[0] in names:
                    before_each()
                    which = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
                    with suppress(FileNotFoundError):
                        _call(folder, "abort_multipart_upload", None, **which)
