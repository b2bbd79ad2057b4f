"""Helpers for plugins whose drivers are found by an OpenCL ICD loader. The core does not use them."""

from ._diagnosis import diagnose
from ._search import expose_embedded_drivers, first_query
from ._variables import VARIABLES

__all__ = ["VARIABLES", "diagnose", "expose_embedded_drivers", "first_query"]
