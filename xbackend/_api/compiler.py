"""A context's entry to compiling."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._base.build_stats import BuildStats
from .._base.errors import Error, Unsupported
from .._build import translation
from .._build.builder import Builder
from .._build.modules import SpirvModule
from .._build.reader import Reader
from .._build.source_module import SourceModule
from .._devices.listing import devices
from .._lang.opencl_c.source import Source, spell
from ..plugin import Capability, backend_names
from .primitives import Primitives
from .program import Program, RecentPrograms

if TYPE_CHECKING:
    from .context import Context

_LANGUAGES = {Capability.OPENCL_C: "OpenCL C", Capability.SPIRV: "SPIR-V"}


class Compiler:
    spell = staticmethod(spell)

    def __init__(self, context: Context) -> None:
        self._context = context
        engine = context._engine
        self._builder = Builder(context.device, engine.info, engine.session, engine.span, context)
        self.programs = RecentPrograms(context)
        self._reader = Reader(self._builder)
        self._primitives = Primitives(context, self._builder, self._reader, self._source)

    @property
    def stats(self) -> BuildStats:
        return self._builder.stats

    def program(
        self, source: object, defines: object = None, include_dirs: object = (), options: object = ()
    ) -> Program:
        self._require(Capability.OPENCL_C)
        key = Source.unread(source, defines, include_dirs, options)

        def make() -> SourceModule:
            software = self._context._transfers.images.prefers_software
            # Decoding imports modules and takes locks, which Ctrl-C must not interrupt.
            read = self._builder.aside(key.read) if key.path else key.read()
            return SourceModule(self._builder, self._reader, read._replace(software_images=software))

        return self.programs.get(key, make)

    def program_from_spirv(self, data: object) -> Program:
        self._require(Capability.SPIRV)
        return Program(self._context, SpirvModule(self._builder, data))

    def primitives(self) -> Primitives:
        self._require(Capability.OPENCL_C)
        return self._primitives

    def close(self) -> None:
        self._builder.close()
        self.programs.clear()
        self._primitives.close()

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


def _selectors_with(capability: Capability) -> list[str]:
    found = []
    for backend in backend_names():
        try:
            found += [device.selector for device in devices(backend) if capability in device.capabilities]
        except Error:
            continue
    return found
