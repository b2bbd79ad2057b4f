"""Which extensions a device has, and in which versions."""

from __future__ import annotations

from xbackend_conformance.authoring import Rig, unsupported

Version = tuple[int, int, int]


def require_extension(rig: Rig, name: str, least: Version = (0, 0, 0)) -> Version:
    """Return the extension's version. A device that can't tell versions has (0, 0, 0)."""
    device = rig.device.handle
    if name not in device.extensions.split():
        unsupported(f"the device has no {name}")
    tells_versions = int(rig.device.platform_version.split()[1].partition(".")[0]) >= 3
    listed = device.extensions_with_version if tells_versions else []
    packed = next((each.version for each in listed if each.name == name), 0)
    version = packed >> 22, packed >> 12 & 0x3FF, packed & 0xFFF
    if version < least:
        unsupported("this needs {} {}.{}.{}, and the device has {}.{}.{}".format(name, *least, *version))
    return version
