"""A context's entry to compiling."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from .._base.build_stats import BuildStats
from .._base.errors import ArgumentError, Error, Unsupported
from .._base.signature import KernelCode
from .._base.subscripts import IndexUse, Subscript
from .._build import translation
from .._build.builder import Builder
from .._build.generated import generated
from .._build.modules import SourceModule, SpirvModule
from .._build.reader import Reader
from .._devices.listing import devices
from .._lang.opencl_c import elementwise as _elementwise
from .._lang.opencl_c import reduction as _reduction
from .._lang.opencl_c.source import Source
from .._ops.arguments import element_size, is_pointer
from .._ops.launcher import Forms
from .._ops.sizing import ElementwiseSizing
from ..plugin import Capability, backend_names
from .kernel import Kernel, plain_kernel
from .program import Program
from .reduction import Reduction

if TYPE_CHECKING:
    from .context import Context

_LANGUAGES = {Capability.OPENCL_C: "OpenCL C", Capability.SPIRV: "SPIR-V"}


class Compiler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._builder = Builder(context.device, context._engine.session, context._engine.span, context)
        self._reader = Reader(self._builder)
        self._elementwise = functools.lru_cache(maxsize=1024)(self._make_elementwise)
        self._reduction = functools.lru_cache(maxsize=1024)(self._make_reduction)

    @property
    def stats(self) -> BuildStats:
        return self._builder.stats

    def program(
        self, source: object, defines: object = None, include_dirs: object = (), options: object = ()
    ) -> Program:
        self._require(Capability.OPENCL_C)
        checked = self._source(source, defines, include_dirs, options)
        return Program(self._context, SourceModule(self._builder, self._reader, checked))

    def program_from_spirv(self, data: object) -> Program:
        self._require(Capability.SPIRV)
        return Program(self._context, SpirvModule(self._builder, data))

    def elementwise(self, params: str, body: str, preamble: str = "", name: str = "elementwise") -> Kernel:
        self._require(Capability.OPENCL_C)
        for part, value in (("params", params), ("body", body), ("preamble", preamble)):
            if not isinstance(value, str):
                raise ArgumentError(f"elementwise takes {part} as OpenCL C text, not {type(value).__name__}")
        return self._elementwise(params, body, preamble, _checked(name))

    def reduction(
        self, params: str, map: str, reduce: str, neutral: object, dtype: object, preamble: str, name: str
    ) -> Reduction:
        self._require(Capability.OPENCL_C)
        return self._reduction(
            _reduction.Request.of(params, map, reduce, neutral, dtype, preamble), _checked(name)
        )

    def close(self) -> None:
        self._builder.close()
        self._elementwise.cache_clear()
        self._reduction.cache_clear()

    def _make_elementwise(self, params: str, body: str, preamble: str, name: str) -> Kernel:
        self._context._engine.check_may_wait()
        source = _elementwise.source(params, body, preamble)
        code, text = generated(self._builder, self._reader, self._source(source), _elementwise.NAME, name)
        engine, own = self._context._engine, code.params[:-2]  # the last two are the bounds of the index
        written = [(at, element_size(p)) for at, p in enumerate(own) if is_pointer(p) and p.access != "r"]
        subscripts = tuple(Subscript(at, size, 0, size, True, "index") for at, size in written[:1])
        use = IndexUse(subscripts, _elementwise.sees_grid(text), _elementwise.sees_axes(text))
        forms = Forms(engine, code)
        sizing = ElementwiseSizing(name, engine.info, forms.max_local_size, own, use)
        return Kernel(self._context, forms, sizing, name, own)

    def _make_reduction(self, request: _reduction.Request, name: str) -> Reduction:
        def code(source: str) -> KernelCode:
            return generated(self._builder, self._reader, self._source(source), _reduction.NAME, name)[0]

        self._context._engine.check_may_wait()
        plan = request.plan(self._context.device, lambda source: code(source).params)
        return Reduction(self._context, plain_kernel(self._context, code(plan.source)), plan)

    def _source(self, *arguments: object) -> Source:
        software = self._context._transfers.images.prefers_software
        return Source.from_arguments(*arguments)._replace(software_images=software)

    def _require(self, language: Capability) -> None:
        self._context._engine.check()
        device = self._context.device
        if language in device.capabilities:
            return
        if language is Capability.OPENCL_C and translation.is_needed(device):
            if self._builder.refusal:
                raise Unsupported(self._builder.refusal)
            return
        taken = " and ".join(name for other, name in _LANGUAGES.items() if other in device.capabilities)
        raise Unsupported(
            f"{device.selector} does not take {_LANGUAGES[language]}; it takes {taken or 'no kernels'}. "
            f"Devices that do: {', '.join(_selectors_with(language)) or 'none is installed'}"
        )


def _checked(name: object) -> str:
    if not isinstance(name, str) or not name.isprintable() or not name.strip():
        raise ArgumentError(f"a kernel's name is one line of text, not {name!r}")
    return name


def _selectors_with(capability: Capability) -> list[str]:
    found = []
    for backend in backend_names():
        try:
            found += [device.selector for device in devices(backend) if capability in device.capabilities]
        except Error:
            continue
    return found
