"""What each store can search, and what it can do without us."""

import math
from dataclasses import dataclass, field

from abtt.errors import UsageError
from abtt.maths.methods import Settings
from abtt.maths.value_types import VALUE_TYPES


@dataclass(frozen=True)
class SearchStore:
    name: str | None
    widest: dict[str, float]  # for each value type that it can search, the most values in a row
    own_ways: dict[str, Settings] = field(default_factory=dict)
    orders_bits: bool = False  # its search orders a shortlist of plain bits by the float query

    def searches(self, dtype: str, width: int) -> bool:
        return width <= self.widest.get(dtype, 0)


ANY_STORE = SearchStore(None, dict.fromkeys(VALUE_TYPES, math.inf))
PGVECTOR = SearchStore(
    "pgvector",
    {"float32": 2_000, "float16": 4_000, "bit": 64_000, "bit2": 64_000},  # under HNSW
    {
        "halfvec": {"method": "none", "dtype": "float16"},
        "binary_quantize(embedding)": {"method": "none", "dtype": "bit"},
        "binary_quantize(embedding - mean)": {"method": "abtt", "components": 0, "dtype": "bit"},
    },
    orders_bits=True,
)
_STORES = (
    PGVECTOR,
    # Its Hamming search takes a whole column, so it cannot pick out the first plane of bit2.
    SearchStore("lancedb", dict.fromkeys(("float32", "float16", "bit"), math.inf)),
    # Each row of int8 has its own scale, so it needs a cosine, which faiss lacks.
    SearchStore("faiss", dict.fromkeys(("float32", "float16", "bit", "bit2"), math.inf)),
)
STORES = {str(store.name): store for store in _STORES}


def store_named(name: str, dtype: str | None) -> SearchStore:
    if name not in STORES:
        raise UsageError(f"tune knows no store {name!r}", f"Choose from {', '.join(STORES)}.")
    if dtype and dtype not in (types := STORES[name].widest):
        raise UsageError(f"{name} cannot search {dtype}", f"Choose from {', '.join(types)}.")
    return STORES[name]
