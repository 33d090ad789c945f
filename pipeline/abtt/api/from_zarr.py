"""Opens a caller's own Zarr object."""

from itertools import islice
from typing import Any

from abtt.api.embeddings import Embeddings, from_table
from abtt.engine.monitor import log
from abtt.errors import UsageError
from abtt.formats.zarr.read import damage_named, find_array
from abtt.storage.location import Location
from abtt.store.manifest import FORMAT, OWN_FILES
from abtt.store.reader import Store
from abtt.table.request import Request


def from_zarr(source: Any, request: Request) -> Embeddings:
    """From a Zarr array, group or store object. No vector is read."""
    import zarr

    from abtt.formats.zarr.objects import InStore
    from abtt.sources.arrays import zarr_as_lazy

    with damage_named(Location(f"zarr://{type(source).__name__}")):
        node = (
            source if isinstance(source, zarr.Array | zarr.Group) else zarr.open(source, mode="r")
        )
        location = InStore.of(node)
        root = getattr(node.store, "root", None) or getattr(node.store, "path", None)
        read_from = (Location.parse(root),) if root else ()
        if node.attrs.get("format") == FORMAT and any((location / n).exists() for n in OWN_FILES):
            if request.vocab or request.tensor:
                raise UsageError("vocab and tensor have no use with a store", "Leave them out.")
            table = Store(location).table
            return from_table(table.head(request.limit or table.rows), read_from)
        place, array, vocabulary = find_array(location, node, request)
    vectors = zarr_as_lazy(array, bool(request.allows_missing_chunks))[: request.limit]
    vocabulary = vocabulary.fitted_to(str(place), array.shape[0])
    for warning in vocabulary.warnings:
        log.warning("%s", warning)
    embeddings = Embeddings(islice(vocabulary.tokens(), len(vectors)), vectors)
    embeddings._read_from = read_from
    return embeddings
