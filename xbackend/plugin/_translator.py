"""A compiler from OpenCL C to SPIR-V, for a device that takes only the latter."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence


class Translator(ABC):
    """What `Session.translator` returns. Several threads may use it at once."""

    name: str
    path: str
    """The file that holds it. Cached modules are dropped when that changes."""

    @abstractmethod
    def translate(self, source: str, options: Sequence[str]) -> tuple[bytes, str]:
        """Return the module, which is empty after an error, and the log. The options are standard ones."""

    def close(self) -> None:
        """End any processes that it keeps."""
