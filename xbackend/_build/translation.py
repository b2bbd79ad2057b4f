"""Gives OpenCL C to a device that takes only SPIR-V. See docs/translation.md."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Sequence

from .._base.digest import digest
from .._base.errors import BuildError, Unsupported
from .._devices.listing import Device
from ..plugin import Capability, DeviceInfo, Finding, ForwardingSession, Handle, Session, Translator
from .cache import Cache

# These are the standard options. Any other is the driver's own.
_FOR_TRANSLATOR = ("-w", "-Werror", "-cl-std", "-cl-single-precision-constant", "-cl-kernel-arg-info")
_FOR_BOTH = (
    *("-g", "-cl-opt-disable", "-cl-mad-enable", "-cl-no-signed-zeros", "-cl-unsafe-math-optimizations"),
    *("-cl-finite-math-only", "-cl-fast-relaxed-math", "-cl-denorms-are-zero", "-cl-uniform-work-group-size"),
    "-cl-fp32-correctly-rounded-divide-sqrt",
)
_CORE = (
    "cl_khr_byte_addressable_store",
    *(
        f"cl_khr_{space}_int32_{kind}_atomics"
        for space in ("global", "local")
        for kind in ("base", "extended")
    ),
)
_LACKS_TRANSLATOR = "takes only SPIR-V, and no translator from OpenCL C is installed"
_BY_CAPABILITY = {Capability.FP64: "cl_khr_fp64", Capability.FP16: "cl_khr_fp16"}


def is_needed(device: Device | DeviceInfo) -> bool:
    return Capability.SPIRV in device.capabilities and Capability.OPENCL_C not in device.capabilities


def diagnose(session: Session, device: Device) -> Finding | None:
    """Return what `xbackend doctor` says of a device that needs a translator."""
    if not is_needed(device):
        return None
    try:
        translator = session.translator(())
    except Unsupported as error:
        return Finding(f"{device.selector} {_LACKS_TRANSLATOR}", True, str(error))
    return Finding(f"OpenCL C is translated by {translator.name} ({translator.path})")


def build_source(session: Session, device: DeviceInfo, source: str, options: Sequence[str] = ()) -> Handle:
    """Call `session.build` or, on a device that takes only SPIR-V, translate and call `build_spirv`."""
    if not is_needed(device):
        return session.build(source, options)
    translating = TranslatingSession(session, device)  # type: ignore[abstract]
    with contextlib.closing(translating.compiler):
        return translating.build(source, options)


class TranslatingSession(ForwardingSession):
    """A session whose `build` translates. Modules are kept in the disk cache."""

    def __init__(
        self,
        inner: Session,
        device: Device | DeviceInfo,
        cache: Cache | None = None,
        count: Callable[..., None] = lambda **amounts: None,
    ) -> None:
        super().__init__(inner)
        self._cache, self._count = cache, count
        extensions = {*_CORE, *filter(str.isidentifier, device.extensions)} - {*_BY_CAPABILITY.values()}
        extensions |= {name for each, name in _BY_CAPABILITY.items() if each in device.capabilities}
        try:
            self.compiler: Translator = inner.translator(extensions)
        except Unsupported as error:
            raise Unsupported(f"{device.name} {_LACKS_TRANSLATOR}: {error}") from None
        file = os.stat(path := os.path.realpath(self.compiler.path))
        self.identity = digest(path, f"{file.st_size} {file.st_mtime_ns}", *sorted(extensions))

    def build(self, source: str, options: Sequence[str]) -> Handle:
        key = digest("module", self.identity, source, *options)
        if self._cache and (module := self._cache.get(key)):
            self._count(translation_hits=1)
        else:
            module, log = self.translate(source, options)
            if not module:
                raise BuildError(f"{self.compiler.name} could not translate the source", log)
            self._count(translations=1)
            if self._cache:
                self._cache.put(key, module)
        return self._build_module(module, [each for each in options if not _is_in(_FOR_TRANSLATOR, each)])

    def translate(self, source: str, options: Sequence[str]) -> tuple[bytes, str]:
        standard = [each for each in options if _is_in(_FOR_TRANSLATOR + _FOR_BOTH, each)]
        return self.compiler.translate(source, standard)

    def _build_module(self, module: bytes, options: Sequence[str]) -> Handle:
        try:
            return self.inner.build_spirv(module, options)
        except BuildError as error:
            message = f"the driver refused the SPIR-V that {self.compiler.name} made"
            message += f", with the options {' '.join(options)}" * bool(options)
            raise BuildError(message, f"{message}:\n{error.log or error}") from None


def _is_in(names: tuple[str, ...], option: str) -> bool:
    """Return whether an option has one of these names. Defines and folders count as the translator's."""
    return option.partition("=")[0] in names or option.startswith(("-D", "-I"))
