"""Checked by mypy and never run. Each ignored error must occur."""
# mypy: warn-unused-ignores

from typing import assert_type

import numpy as np

import abtt


class Frame:
    """Stands for a DataFrame, since pandas comes without type hints."""

    def iterrows(self) -> None: ...


def usage(rows: np.ndarray) -> None:
    embeddings = abtt.open("a.bin", limit=10, storage_options={"anon": True})
    transform = abtt.fit(embeddings, 3, method="pvn", memory_limit="1GB")
    assert_type(transform.apply(embeddings), abtt.Embeddings)
    assert_type(transform.apply(Frame()), Frame)
    assert_type(embeddings[:5], abtt.Embeddings)
    transform.apply(rows).no_such_member  # type: ignore[attr-defined]  # noqa: B018
    abtt.fit(embeddings, metod="pvn")  # type: ignore[call-arg]
    abtt.open("a.bin", limit="ten")  # type: ignore[arg-type]
    abtt.save(embeddings, "b.bin", method="pvn")  # type: ignore[call-arg]
    abtt.run("a.bin", "b.bin", overwite=True)  # type: ignore[call-arg]
    abtt.evaluate("a.bin", metod="pvn")  # type: ignore[call-arg]
