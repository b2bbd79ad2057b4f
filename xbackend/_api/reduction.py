"""Reductions: a map over indices, folded into one value on the device."""

from .fold import Fold


class Reduction(Fold):
    """Made by `Context.reduction`. Calling it returns a buffer that will hold the result."""
