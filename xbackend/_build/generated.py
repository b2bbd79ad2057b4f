"""A source of ours with one kernel, which errors and traces call by the user's name for it.

That name can't be the kernel's in C: it may be a built-in function's, such as `dot`, or have spaces.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

from .._base.errors import BuildError
from .._base.lazy import preload
from .._base.signature import KernelCode
from .._lang.opencl_c.source import Source
from .builder import Builder
from .modules import Code
from .reader import Reader
from .source_module import SourceModule

if TYPE_CHECKING:
    from .._lang.opencl_c.clang import Unit

_FORMAT = "4"  # of the answers in the disk cache


class GeneratedModule(SourceModule):
    def __init__(self, builder: Builder, reader: Reader, source: Source, title: str) -> None:
        super().__init__(builder, reader, source)
        self._name = title

    @property
    def headers(self) -> Mapping[str, str | None]:
        """The files that it was made from, for `headers.unchanged`."""
        return self._parsed.files

    def title(self, names: Sequence[str]) -> str:
        return self._name

    def kernel(self, name: str) -> KernelCode:
        return cast(KernelCode, _Renamed(self.code(name), self._name))

    def error(self, log: str) -> BuildError:
        return self.explain((), BuildError("", log))

    def ask(self, question: str, *arguments: object) -> Any:
        """Return what a function of the module `questions` finds in the syntax tree."""

        def answer(unit: Unit) -> object:
            preload("xbackend._lang.opencl_c.primitives.questions")
            from .._lang.opencl_c.primitives import questions

            return getattr(questions, question)(unit, *arguments)

        return self.analyse(f"{question} {_FORMAT} {arguments}", answer)


class _Renamed:
    def __init__(self, code: Code, name: str) -> None:
        self._code, self.name = code, name
        self.params, self.unsupported = code.params, code.unsupported
        self.required_local_size, self.static_local_bytes = code.required_local_size, code.static_local_bytes

    def __getattr__(self, attribute: str) -> Any:
        return getattr(self._code, attribute)
