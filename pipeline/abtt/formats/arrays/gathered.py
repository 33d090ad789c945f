"""The former home of this name."""

from abtt.formats.arrays.raw import GatheredRows

__all__ = ["GatheredRows"]
