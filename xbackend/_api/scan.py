"""Scans: a map over indices, with the fold up to each index handed to a statement."""

from .fold import Fold


class Scan(Fold):
    """Made by `Context.scan`. Calling it returns a buffer that will hold the total."""
