"""Makes a context's elementwise kernels, reductions and scans, and remembers them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .._base.errors import ArgumentError
from .._build.builder import Builder
from .._build.generated import GeneratedModule
from .._build.reader import Reader
from .._lang.opencl_c import files, headers
from .._lang.opencl_c.primitives import elementwise, reduction, scan
from .._lang.opencl_c.primitives.fold import Request
from .._lang.opencl_c.primitives.writer import Texts
from .._lang.opencl_c.source import Source
from .._ops.launcher import Forms
from .._ops.sizing import ElementwiseSizing
from .kernel import Kernel, plain_kernel
from .reduction import Reduction
from .scan import Scan

if TYPE_CHECKING:
    from .context import Context

T = TypeVar("T")
Settings = tuple[object, object, object]
"""`defines`, `include_dirs` and `options`."""

_NO_SETTINGS = None, (), ()


class Primitives:
    def __init__(
        self, context: Context, builder: Builder, reader: Reader, source: Callable[..., Source]
    ) -> None:
        """`source` checks the arguments of `Context.program`."""
        self._context, self._builder, self._reader, self._source = context, builder, reader, source
        self._slot: Any = functools.lru_cache(maxsize=1024)(lambda *key: [])
        """For each set of arguments, a list that has the object and its headers once it has been made."""

    def elementwise(self, params: str, body: str, preamble: str, name: str, settings: Settings) -> Kernel:
        label = _label("kernel", name, params=params, body=body, preamble=preamble)
        return self._made(self._elementwise, label, name, params, preamble, body, settings)

    def reduction(
        self,
        params: str,
        map: str,
        reduce: str,
        neutral: object,
        dtype: object,
        preamble: str,
        name: str,
        settings: Settings,
    ) -> Reduction:
        label = _label("reduction", name, params=params, map=map, reduce=reduce, preamble=preamble)
        request = Request.of(label, map, reduce, neutral, dtype, None, None)
        return self._made(self._reduction, label, name, params, preamble, request, settings)

    def scan(
        self,
        params: str,
        map: str,
        reduce: str,
        neutral: object,
        dtype: object,
        store: str,
        segment: str | None,
        preamble: str,
        name: str,
        settings: Settings,
    ) -> Scan:
        parts = {"store": store} if segment is None else {"store": store, "segment": segment}
        label = _label("scan", name, params=params, map=map, reduce=reduce, preamble=preamble, **parts)
        request = Request.of(label, map, reduce, neutral, dtype, store, segment)
        return self._made(self._scan, label, name, params, preamble, request, settings)

    def close(self) -> None:
        self._slot.cache_clear()

    def _made(
        self,
        make: Callable[[Texts, str, Any], T],
        label: str,
        name: str,
        params: str,
        preamble: str,
        request: object,
        settings: Settings,
    ) -> T:
        """The same object for equal arguments, until one of its headers changes."""
        given = None if settings == _NO_SETTINGS else self._source("", *settings)
        slot = self._slot(label, params, preamble, request, given)
        if not slot or not headers.unchanged(slot[1]):
            self._context._engine.check_may_wait()
            base, modules = given or self._source(""), []

            def parse(text: str) -> GeneratedModule:
                source = base._replace(text=files.as_text(text, label), defines=())
                modules.append(GeneratedModule(self._builder, self._reader, source, name))
                return modules[-1]

            made = make(Texts(label, params, preamble, base.defines, parse), name, request)
            slot[:] = made, modules[-1].headers
        result: T = slot[0]
        return result

    def _elementwise(self, texts: Texts, name: str, body: str) -> Kernel:
        (code, use), engine = elementwise.plan(texts, body), self._context._engine
        forms, params = Forms(engine, code), code.params[:-2]
        sizing = ElementwiseSizing(name, engine.info, forms.max_local_size, params, use)
        return Kernel(self._context, forms, sizing, name, params)

    def _reduction(self, texts: Texts, name: str, request: Request) -> Reduction:
        plan = reduction.plan(texts, request, self._context.device)
        return Reduction(self._context, plain_kernel(self._context, plan.code), texts.label, plan)

    def _scan(self, texts: Texts, name: str, request: Request) -> Scan:
        plan = scan.plan(texts, request, self._context.device)
        return Scan(self._context, plain_kernel(self._context, plan.code), texts.label, plan)


def _label(kind: str, name: object, **parts: object) -> str:
    """Check the name and the texts, and return what errors call the object."""
    if not isinstance(name, str) or not name.isprintable() or not name.strip():
        raise ArgumentError(f"a {kind}'s name is one line of text, not {name!r}")
    for part, text in parts.items():
        if not isinstance(text, str):
            raise ArgumentError(f"{kind} {name!r} takes {part} as OpenCL C text, not {type(text).__name__}")
    return f"{kind} {name!r}"
