"""The former home of this name."""

from abtt.formats.models.model import MODULES

__all__ = ["MODULES"]
