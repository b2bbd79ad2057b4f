"""Gives OpenCL C to a device that takes only SPIR-V. See docs/translation.md."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Sequence

from .._base.digest import digest
from .._base.errors import BuildError, Unsupported
from .._devices.listing import Device
from ..plugin import Capability, DeviceInfo, Finding, ForwardingSession, Handle, Session
from . import translators as _translators
from .cache import Cache
from .translators import Translated, Translator

_FRONT_END = re.compile(r"-w|-Werror|-[DI].+|-cl-(std=.*|single-precision-constant|kernel-arg-info)")
_BOTH_ENDS = re.compile(
    r"-g|-cl-(opt-disable|mad-enable|no-signed-zeros|unsafe-math-optimizations|finite-math-only"
    r"|fast-relaxed-math|denorms-are-zero|fp32-correctly-rounded-divide-sqrt|uniform-work-group-size)"
)
"""With `_FRONT_END`, the standard options. Any other is the driver's own."""

_CORE = (
    "cl_khr_byte_addressable_store",
    *(
        f"cl_khr_{space}_int32_{kind}_atomics"
        for space in ("global", "local")
        for kind in ("base", "extended")
    ),
)
_BY_CAPABILITY = {Capability.FP64: "cl_khr_fp64", Capability.FP16: "cl_khr_fp16"}
# Optional in OpenCL C 3.0. SYCL requires most, and the translators' headers don't compile without the rest.
_FEATURES = (
    *("int64", "generic_address_space", "program_scope_global_variables", "work_group_collective_functions"),
    *("atomic_order_acq_rel", "atomic_order_seq_cst", "atomic_scope_device"),
    *("images", "read_write_images", "3d_image_writes"),
)
# The translators' precompiled headers define these whatever the options say.
_PRESUMED = (
    *("cl_khr_fp16", "cl_khr_fp64", "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"),
    *("cl_khr_subgroups", "cl_intel_subgroups", "cl_intel_subgroups_short", "cl_khr_3d_image_writes"),
    *("cl_khr_depth_images", "cl_khr_mipmap_image", "cl_khr_mipmap_image_writes"),
)


def is_needed(device: Device | DeviceInfo) -> bool:
    return Capability.SPIRV in device.capabilities and Capability.OPENCL_C not in device.capabilities


def translator_for(device: Device | DeviceInfo) -> Translator:
    try:
        return _translators.find(device.kind)
    except Unsupported as error:
        raise Unsupported(
            f"{device.name} takes only SPIR-V, and no translator from OpenCL C is installed: {error}"
        ) from None


def diagnose(device: Device) -> Finding | None:
    """What `xbackend doctor` says of a device that needs a translator."""
    if not is_needed(device):
        return None
    try:
        translator = _translators.find(device.kind)
    except Unsupported as error:
        text = f"{device.selector} takes only SPIR-V, and no translator from OpenCL C is installed"
        return Finding(text, True, str(error))
    return Finding(f"OpenCL C is translated by {translator.name} ({translator.path})")


def build_source(session: Session, device: DeviceInfo, source: str, options: Sequence[str] = ()) -> Handle:
    """`session.build`, or on a device that takes only SPIR-V, a translation and `session.build_spirv`."""
    if not is_needed(device):
        return session.build(source, options)
    with contextlib.closing(translator_for(device)) as translator:
        return TranslatingSession(session, device, translator).build(source, options)  # type: ignore[abstract]


class TranslatingSession(ForwardingSession):
    """A session whose `build` translates. Modules are kept in the disk cache."""

    def __init__(
        self,
        inner: Session,
        device: Device | DeviceInfo,
        translator: Translator,
        cache: Cache | None = None,
        count: Callable[..., None] = lambda **amounts: None,
    ) -> None:
        super().__init__(inner)
        self.translator, self._cache, self._count = translator, cache, count
        self._extensions = {*_CORE, *filter(str.isidentifier, device.extensions)}
        self._extensions -= {*_BY_CAPABILITY.values()}
        self._extensions |= {name for each, name in _BY_CAPABILITY.items() if each in device.capabilities}
        self.identity = digest(translator.identity, *sorted(self._extensions))

    def build(self, source: str, options: Sequence[str]) -> Handle:
        key = digest("module", self.identity, source, *options)
        if self._cache and (module := self._cache.get(key)):
            self._count(translation_hits=1)
        else:
            module, log = self.translate(source, options)
            if not module:
                raise BuildError(f"{self.translator.name} could not translate the source", log)
            self._count(translations=1)
            if self._cache:
                self._cache.put(key, module)
        return self._build_module(module, [each for each in options if not _FRONT_END.fullmatch(each)])

    def translate(self, source: str, options: Sequence[str]) -> Translated:
        standard = [each for each in options if _FRONT_END.fullmatch(each) or _BOTH_ENDS.fullmatch(each)]
        enabled = {*self._extensions, "cl_khr_3d_image_writes"}
        if {"-cl-std=CL2.0", "-cl-std=CL3.0"} & {*options}:  # ocloc's header breaks if 1.2 has them
            enabled |= {f"__opencl_c_{name}" for name in _FEATURES}
            enabled |= {f"__opencl_c_{name}" for name in ("fp64", "subgroups") if f"cl_khr_{name}" in enabled}
        absent = "".join(f"#undef {name}\n" for name in _PRESUMED if name not in self._extensions)
        text = f'{absent}#line 1 "<source>"\n{source}'
        return self.translator.translate(text, standard, ",+".join(["-cl-ext=-all", *sorted(enabled)]))

    def _build_module(self, module: bytes, options: Sequence[str]) -> Handle:
        try:
            return self.inner.build_spirv(module, options)
        except BuildError as error:
            message = f"the driver refused the SPIR-V that {self.translator.name} made"
            message += f", with the options {' '.join(options)}" * bool(options)
            raise BuildError(message, f"{message}:\n{error.log or error}") from None
