"""Reads and rewrites SPIR-V modules. The numbers are those of the SPIR-V specification."""

from .origin import with_origin
from .signatures import read

__all__ = ["read", "with_origin"]
