"""Finds and diagnoses the drivers behind an OpenCL ICD loader."""

from ._diagnosis import diagnose
from ._search import expose_embedded_drivers, first_query
from ._variables import VARIABLES

__all__ = ["VARIABLES", "diagnose", "expose_embedded_drivers", "first_query"]
