"""A source of ours with one kernel, which errors and traces call by the user's name for it.

That name can't be the kernel's in C: it may be a built-in function's, such as `dot`, or have spaces.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from .._base.signature import KernelCode
from .._lang.opencl_c.source import Source
from .builder import Builder
from .modules import Code, SourceModule
from .reader import Reader


def generated(
    builder: Builder, reader: Reader, source: Source, c_name: str, name: str
) -> tuple[KernelCode, str]:
    """The kernel, and its text with any includes in place."""
    module = _Titled(builder, reader, source, name)
    return cast(KernelCode, _Renamed(module.code(c_name), name)), module._parsed.text


class _Titled(SourceModule):
    def __init__(self, builder: Builder, reader: Reader, source: Source, title: str) -> None:
        super().__init__(builder, reader, source)
        self._name = title

    def title(self, names: Sequence[str]) -> str:
        return self._name


class _Renamed:
    def __init__(self, code: Code, name: str) -> None:
        self._code, self.name = code, name
        self.params, self.unsupported = code.params, code.unsupported
        self.required_local_size, self.static_local_bytes = code.required_local_size, code.static_local_bytes

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._code, attribute)
