"""The module behind a `Program`, which knows its kernels and what to compile for each."""

from __future__ import annotations

import contextlib
import functools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from .._base.digest import digest
from .._base.errors import ArgumentError, BuildError, UnknownKernel, Unsupported
from .._base.lazy import cached, preload
from .._lang.opencl_c import files
from .._lang.opencl_c.parsed import Signature, Variant
from .._lang.opencl_c.source import Defines
from ..plugin import Handle
from . import logs, report
from .builder import Build, Builder, Finish
from .worker import Payload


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
    def payload(self, names: Sequence[str] | None, verbatim: bool = False) -> Payload: ...

    def keys(self, name: str) -> tuple[str, str]:
        # Each program gets its own copy of any variables.
        return digest(self._instance), digest(self.payload(None), *self.options)

    def groups(self, names: Sequence[str]) -> Iterable[Sequence[str]]:
        return [names]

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
                FixedModule(self._builder, self._name, payload, self.options) if payload else None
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

    def is_reusable(self) -> bool:
        """Return whether a new module of the same source is known to be no different from this one."""
        return False

    def size(self) -> int:
        """Return how many characters of source it holds."""
        return 0

    def anew(self) -> Module:
        """Return a module of the same source, which reads its headers again and has its own variables."""
        return self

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

    def payload(self, names: Sequence[str] | None, verbatim: bool = False) -> Payload:
        return self._data

    def _rewrite(self, kernel: Signature, variant: Variant) -> Payload | None:
        from .._lang.spirv import with_origin

        return None if variant.shifted else with_origin(self._data, kernel.name)


class FixedModule(Module):
    """A text or a module that is built as it stands."""

    def __init__(self, builder: Builder, name: str, payload: Payload, options: tuple[str, ...]) -> None:
        super().__init__(builder, name)
        self._payload, self.options = payload, options

    def kernels(self) -> Mapping[str, Signature]:
        return {}

    def payload(self, names: Sequence[str] | None, verbatim: bool = False) -> Payload:
        return self._payload

    def keys(self, name: str) -> tuple[str, str]:
        key = super().keys(name)[1]
        return key, key


class Code:
    """One kernel of a module, as a `KernelCode`."""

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
