"""Regions of memory, what they are stored in, and the pools that they come from."""

from .._base.compiled import search_path

__path__[:0] = search_path(__name__)
