"""Runs random valid programs straight on a driver, against a model. See docs/fuzz.md.

`generate` makes a `program`. `translate` turns it into a script of calls and expectations, which a `worker`
replays on the driver. If that goes wrong, `reduce` makes the program small, and `findings` reports it.
"""

from ..checks.driver.fuzz import PROGRAMS_ID
from .campaign import SHARE, Budget, Settings, combination, fuzz

__all__ = ["PROGRAMS_ID", "SHARE", "Budget", "Settings", "combination", "fuzz"]
