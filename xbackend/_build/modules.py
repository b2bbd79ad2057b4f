"""What stands behind a `Program`: OpenCL C or SPIR-V, and its kernels."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._base.digest import digest
from .._base.errors import ArgumentError, BuildError, UnknownKernel, Unsupported
from .._base.lazy import cached, preload
from .._lang.opencl_c import barrier_fault, files
from .._lang.opencl_c import software_images as _software_images
from .._lang.opencl_c.parsed import ParsedSource, Signature, Variant
from .._lang.opencl_c.source import Defines, Source, spell
from .._lang.opencl_c.split import Splitter
from ..plugin import Handle
from . import logs, report
from .builder import Build, Builder, Finish
from .reader import Reader
from .threads import Once
from .worker import Payload

if TYPE_CHECKING:
    from .._lang.opencl_c.clang import Unit


class Module(ABC):
    """A `Buildable`. Unless a subclass can split it, all its kernels are one build."""

    options: tuple[str, ...] = ()

    def __init__(self, builder: Builder, name: str) -> None:
        self._builder, self._name = builder, name
        self.builds: dict[str, Build] = {}
        self._variants: dict[tuple[str, Variant], Module | None] = {}
        self._instance = os.urandom(16)

    @abstractmethod
    def kernels(self) -> Mapping[str, Signature]: ...

    @abstractmethod
    def payload(self, names: Sequence[str] | None) -> Payload: ...

    def keys(self, name: str) -> tuple[str, str]:
        # Each program gets its own copy of any variables.
        return digest(self._instance), digest(self.payload(None), *self.options)

    def title(self, names: Sequence[str]) -> str:
        if not names:
            return self._name
        return f"{names[0] if len(names) == 1 else f'{len(names)} kernels'} in {self._name}"

    def explain(self, names: Sequence[str], error: BuildError) -> BuildError:
        return report.build_error(self._headline(names), error.log or str(error), "")

    def names(self) -> tuple[str, ...]:
        return tuple(self.kernels())

    def signature(self, name: str) -> Signature:
        kernels = self.kernels()
        if name not in kernels:
            import difflib

            close = "".join(
                f" (did you mean {each!r}?)" for each in difflib.get_close_matches(name, kernels, 1)
            )
            raise UnknownKernel(
                f"{self._name} has no kernel {name!r}{close}; it has {', '.join(kernels) or 'none'}"
            )
        return kernels[name]

    def check_spelling(self, name: str) -> None:
        """Raise for an unknown kernel, if that can be seen without delay."""
        self.signature(name)

    def code(self, name: str) -> Code:
        return Code(self, self.signature(name))

    def load(self, name: str) -> Handle:
        return self._builder.now(self, name)

    def load_variant(self, kernel: Signature, variant: Variant) -> Handle | None:
        key = kernel.name, variant
        if key not in self._variants:
            payload = self._builder.aside(functools.partial(self._rewrite, kernel, variant))
            self._variants[key] = (
                _Whole(self._builder, self._name, payload, self.options) if payload else None
            )
        if whole := self._variants[key]:
            with contextlib.suppress(BuildError):
                return whole.load(kernel.name)
        self.load(kernel.name)  # raises if the fault is the user's
        return None

    def build(self, names: Sequence[str], finish: Finish) -> None:
        def checked() -> Sequence[str]:
            for name in names:
                self.signature(name)
            return names or [name for name in self.names() if not self.kernels()[name].unsupported]

        self._builder.ahead(self, checked, finish)

    def log(self, names: Sequence[str] | None) -> str:
        return logs.build_log(self._builder, self, names)

    def spell(self, defines: Mapping[str, object]) -> Defines:
        return spell(defines)

    def specialize(self, defines: Defines) -> Module:
        raise Unsupported("a SPIR-V program has no macros, so it can't be specialized")

    def with_software_images(self) -> Module:
        raise Unsupported(f"{self._name} is SPIR-V, which can take only a driver's own images and samplers")

    def _rewrite(self, kernel: Signature, variant: Variant) -> Payload | None:
        return None

    def _headline(self, names: Sequence[str]) -> str:
        return f"could not compile {self.title(names)} for {self._builder.selector}"


class SpirvModule(Module):
    def __init__(self, builder: Builder, data: object) -> None:
        preload("xbackend._lang.spirv")
        from .._lang import spirv

        name = "<SPIR-V>"
        if isinstance(data, os.PathLike):
            name = os.fsdecode(data)
            data = files.read_bytes(name)
        try:
            view = memoryview(data)  # type: ignore[arg-type]
        except TypeError:
            raise ArgumentError(f"SPIR-V is given as bytes or a Path, not {type(data).__name__}") from None
        files.check_size(view.nbytes, name)
        super().__init__(builder, name)
        self._data, self._kernels = spirv.read(view.tobytes(), name)

    def kernels(self) -> Mapping[str, Signature]:
        return self._kernels

    def payload(self, names: Sequence[str] | None) -> Payload:
        return self._data

    def _rewrite(self, kernel: Signature, variant: Variant) -> Payload | None:
        from .._lang.spirv import with_origin

        return None if variant.shifted else with_origin(self._data, kernel.name)


class _Whole(Module):
    """A text or a module that is built as it stands."""

    def __init__(self, builder: Builder, name: str, payload: Payload, options: tuple[str, ...]) -> None:
        super().__init__(builder, name)
        self._payload, self.options = payload, options

    def kernels(self) -> Mapping[str, Signature]:
        return {}

    def payload(self, names: Sequence[str] | None) -> Payload:
        return self._payload

    def keys(self, name: str) -> tuple[str, str]:
        key = super().keys(name)[1]
        return key, key


class SourceModule(Module):
    """Nothing is read until it is needed: a family's own source need not make sense without its defines."""

    def __init__(self, builder: Builder, reader: Reader, source: Source) -> None:
        super().__init__(builder, source.name)
        self._reader, self._source, self.options = reader, source, source.options
        self._reading = Once(builder.threads, functools.partial(reader.read, source))

    @property
    def _parsed(self) -> ParsedSource:
        return self._reading.result()

    @cached
    def _splitter(self) -> Splitter:
        return Splitter(self._parsed)

    @cached
    def _digest(self) -> str:
        library = _software_images.library(half=True) if self._source.software_images else ""
        return digest(self._parsed.text, library, *self.options)

    @cached
    def _software_twin(self) -> Module:
        return SourceModule(self._builder, self._reader, self._source._replace(software_images=True))

    @cached
    def _complaints(self) -> str:
        preload("xbackend._lang.opencl_c.frontend")
        from .._lang.opencl_c.clang import Dialect
        from .._lang.opencl_c.frontend import complaints

        dialect = Dialect(self.options, self._parsed.driver_macros)
        return self._builder.aside(functools.partial(complaints, self._parsed.text, dialect))

    def analyse(self, label: str, function: Callable[[Unit], object]) -> Any:
        """Return what a function finds in the source's syntax tree, after a round trip through JSON.

        The result is kept in the disk cache under `label`, so libclang is not even loaded the next time.
        """
        builder, parsed = self._builder, self._parsed
        key = builder.key("analysis", label, self._digest, parsed.driver_macros)

        def run() -> bytes:
            preload("xbackend._lang.opencl_c.tree")
            from .._lang.opencl_c.clang import Dialect
            from .._lang.opencl_c.tree import parse

            unit = parse(parsed.text, Dialect(self.options, parsed.driver_macros))
            builder.cache.put(key, entry := json.dumps(function(unit)).encode())
            return entry

        return json.loads(builder.cache.get(key) or builder.aside(run))

    def kernels(self) -> Mapping[str, Signature]:
        return self._parsed.kernels

    def payload(self, names: Sequence[str] | None) -> Payload:
        if names is None or self._parsed.stateful:
            return self._for_driver(self._parsed.text)
        # Not every driver builds a program with no kernel.
        return self._for_driver(self._splitter.text(names)) + (
            "" if names else "kernel void xb_empty(void) {}\n"
        )

    def keys(self, name: str) -> tuple[str, str]:
        if self._parsed.stateful:
            return digest(self._instance), self._digest
        key = digest(self._digest, name)
        return key, key

    def explain(self, names: Sequence[str], error: BuildError) -> BuildError:
        log = error.log if error.log.strip() else "\n".join([str(error), self._complaints]).strip()
        # The text that the driver got: one that ignores `#line` counts what was put before the source too.
        return report.build_error(self._headline(names), log, str(self.payload(names or None)))

    def names(self) -> tuple[str, ...]:
        if not self.kernels():
            self._check_whole()
        return super().names()

    def signature(self, name: str) -> Signature:
        if name not in self.kernels():
            self._check_whole(name)
        kernel = super().signature(name)
        if not kernel.readable:
            self.load(name)
            headline = f"the driver compiles {self.title([name])}, but its parameters can't be read"
            raise report.build_error(headline, self._complaints, self._parsed.text)
        return kernel

    def check_spelling(self, name: str) -> None:
        if name not in self._source.text:  # a slip, unless a macro or a header makes it
            with contextlib.suppress(BuildError):
                self.signature(name)

    def specialize(self, defines: Defines) -> Module:
        return SourceModule(self._builder, self._reader, self._source.with_defines(defines))

    def with_software_images(self) -> Module:
        if self._source.software_images:
            return self
        if self._parsed.stateful:
            raise Unsupported(
                f"{self._name} has variables, so it can't be built again for an image that the driver can't "
                "hold; set XBACKEND_IMAGES=software"
            )
        return self._software_twin

    def _for_driver(self, text: str) -> str:
        if self._source.software_images:
            text = _software_images.rewrite(text, self._parsed, self.options)
        return barrier_fault.avoided(text, self._parsed)

    def _rewrite(self, kernel: Signature, variant: Variant) -> Payload | None:
        if self._parsed.stateful:  # a second program would have variables of its own
            return None
        preload("xbackend._lang.opencl_c.variants")
        from .._lang.opencl_c.clang import Dialect
        from .._lang.opencl_c.variants import SEE_THE_ORIGIN, rewrite

        dialect = Dialect(self.options, self._parsed.driver_macros)
        helpers = self._splitter.callers(SEE_THE_ORIGIN, kernel.name) if variant.origin else ()
        text = rewrite(self._splitter.text([kernel.name]), dialect, kernel, variant, helpers)
        return text and self._for_driver(text)

    def _check_whole(self, sought: str = "") -> None:
        """Raise the driver's error if a kernel may be missing because the source is wrong."""
        text = self._source.text
        if re.fullmatch(r"[^\n;{}()#]+\.(cl|c|h|ocl|spv)", text.strip()):
            raise BuildError(f"a str is source text; to compile the file, pass Path({text!r})")
        if not self._complaints or (self.kernels() and sought not in self._parsed.text):
            return
        try:
            _Whole(self._builder, self._name, self.payload(None), self.options).load("")
        except BuildError as error:
            raise self.explain((), error) from None


class Code:
    """A `KernelCode`."""

    def __init__(self, module: Module, signature: Signature) -> None:
        self._module, self._signature = module, signature
        self.name, self.params = signature.name, signature.params
        self.unsupported, self.required_local_size = signature.unsupported, signature.required_local_size
        self.static_local_bytes = signature.static_local_bytes

    def build(self, finish: Finish) -> None:
        self._module.build([self.name], finish)

    @cached
    def build_log(self) -> str:
        return self._module.log([self.name])

    def load(self) -> tuple[Handle, str]:
        return self._module.load(self.name), self.name

    def load_shifted(self) -> tuple[Handle, str] | None:
        return self._load_variant(Variant(shifted=True, origin=False))

    def load_offset(self, shifted: bool) -> tuple[Handle, str] | None:
        return self._load_variant(Variant(shifted, origin=True))

    def with_software_images(self) -> Code:
        module = self._module.with_software_images()
        return self if module is self._module else module.code(self.name)

    def _load_variant(self, variant: Variant) -> tuple[Handle, str] | None:
        program = self._module.load_variant(self._signature, variant)
        return None if program is None else (program, self.name)
