"""The optional method of a session for the output of a build that succeeded."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._base.errors import Unsupported

if TYPE_CHECKING:
    from ._interface import Handle


class LogMethods:
    def build_log(self, program: Handle) -> str:
        """What the compiler said while `build` or `build_spirv` made this program."""
        raise Unsupported("this backend gives no log for a build that succeeded")
