"""Helpers for plugins whose drivers are found by an OpenCL ICD loader. The core does not use them."""

from ._diagnosis import diagnose
from ._search import expose_embedded_drivers, first_query

__all__ = ["diagnose", "expose_embedded_drivers", "first_query"]
