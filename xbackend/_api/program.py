"""A set of kernels, each compiled when it is first used."""

from __future__ import annotations

import contextlib
import functools
from collections import OrderedDict
from typing import TYPE_CHECKING

from .._base.errors import ArgumentError, Error
from .._base.live import Live
from .event import Event, start_task
from .kernel import Kernel, plain_kernel

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from .._build.modules import Module
    from .context import Context


_MOST_PROGRAMS = 256
_MOST_CHARACTERS = 16 << 20


class Program(Live):
    """Made by `Context.program` and `Context.program_from_spirv`."""

    def __init__(self, context: Context, module: Module, key: object = None) -> None:
        self._context, self._module, self._key = context, module, key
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
        """Return the kernel of that name. It is compiled when it is first called."""
        self._context._engine.check()
        _check_name(name)
        if (kernel := self._kernels.get(name)) is None:
            self._context._engine.check_may_wait()
            kernel = self._kernels.setdefault(name, plain_kernel(self._context, self._module.code(name)))
        return kernel

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def _ipython_key_completions_(self) -> tuple[str, ...]:
        try:
            return self.names
        except Error:  # a completion is no place for a traceback
            return ()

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
        """Return this program with more macros defined. A dtype stands for its C name."""
        self._context._engine.check()
        compiler = self._context._compiler
        macros = compiler.spell(defines)
        if (program := self._specialized.get(macros)) is None:
            make = functools.partial(self._module.specialize, macros)
            program = compiler.programs.get((self._key, macros), make)
            program = self._specialized.setdefault(macros, program)
        return program

    def __repr__(self) -> str:
        return f"<Program {self._module.title(())} on {self._context.device.selector}>"


class RecentPrograms:
    """Remembers a context's latest programs, so that `ctx.program(text)` is cheap in a loop.

    It takes no lock. A race or Ctrl-C can only make it forget a program.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._programs: OrderedDict[object, tuple[Module, dict[str, Kernel]]] = OrderedDict()

    def get(self, key: object, make: Callable[[], Module]) -> Program:
        """Return a new program, which shares the kernels of the last one with this key if it can."""
        entry = self._programs.pop(key, None)
        if entry is None:
            entry = make(), {}
            self._make_room()
        elif not entry[0].is_reusable():
            entry = entry[0].anew(), {}
        self._programs[key] = entry
        program = Program(self._context, entry[0], key)
        program._kernels = entry[1]
        return program

    def clear(self) -> None:
        self._programs.clear()

    def _make_room(self) -> None:
        sizes = [module.size() for module, _ in list(self._programs.values())]
        count, total = len(sizes), sum(sizes)
        with contextlib.suppress(KeyError):
            for size in sizes:
                if count < _MOST_PROGRAMS and total <= _MOST_CHARACTERS:
                    break
                self._programs.popitem(last=False)
                count, total = count - 1, total - size


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise ArgumentError(f"a kernel's name is a str, not {type(name).__name__}")
