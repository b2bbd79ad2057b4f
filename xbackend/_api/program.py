"""A set of kernels, each compiled when it is first used."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from .._base.errors import ArgumentError
from .._base.live import Live
from .event import Event, start_task
from .kernel import Kernel, plain_kernel

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._build.modules import Module
    from .context import Context


class Program(Live):
    """Made by `Context.program` and `Context.program_from_spirv`."""

    def __init__(self, context: Context, module: Module) -> None:
        self._context = context
        self._module = module
        self._kernels: dict[str, Kernel] = {}
        self._log: str | None = None
        self._specialized: dict[object, Program] = {}

    @property
    def names(self) -> tuple[str, ...]:
        """The kernels, in the order of the source."""
        self._context._engine.check()
        self._context._engine.check_may_wait()
        return self._module.names()

    def __getitem__(self, name: str) -> Kernel:
        """The kernel of that name. It is compiled when it is first called."""
        self._context._engine.check()
        _check_name(name)
        if (kernel := self._kernels.get(name)) is None:
            self._context._engine.check_may_wait()
            kernel = self._kernels.setdefault(name, plain_kernel(self._context, self._module.code(name)))
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def build(self, *names: str) -> Event:
        """Start compiling these kernels, or all. Waiting on the event raises any `BuildError`."""
        engine = self._context._engine
        engine.check()
        for name in names:
            _check_name(name)
            self._module.check_spelling(name)
        start = functools.partial(self._module.build, names)
        return start_task(engine, f"build of {self._module.title(names)}", start)

    @property
    def build_log(self) -> str:
        """What the compiler says of the whole source, warnings included. Asking compiles it once more."""
        self._context._engine.check()
        if self._log is None:
            self._context._engine.check_may_wait()
            self._log = self._module.log(None)
        return self._log

    def specialize(self, /, **defines: object) -> Program:
        """This program with more macros defined. A dtype stands for its C name."""
        self._context._engine.check()
        key = self._module.spell(defines)
        if (program := self._specialized.get(key)) is None:
            program = self._specialized.setdefault(key, Program(self._context, self._module.specialize(key)))
        return program

    def __repr__(self) -> str:
        return f"<Program {self._module.title(())} on {self._context.device.selector}>"


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise ArgumentError(f"a kernel's name is a str, not {type(name).__name__}")
