"""Builds programs, past pyopencl's cache, which goes stale when a nested header changes."""

from __future__ import annotations

from collections.abc import Sequence

import pyopencl as cl

from xbackend import BuildError
from xbackend.plugin import Handle


def from_source(context: cl.Context, device: cl.Device, source: str, options: Sequence[str]) -> Handle:
    return _build(cl._cl._Program(context, source), device, options)


def from_spirv(context: cl.Context, device: cl.Device, module: bytes, options: Sequence[str]) -> Handle:
    return _build(cl._cl._create_program_with_il(context, module), device, options)


def from_binary(context: cl.Context, device: cl.Device, data: bytes, options: Sequence[str]) -> Handle:
    return _build(cl._cl._Program(context, [device], [data]), device, options)


def binary(program: Handle, device: cl.Device) -> bytes:
    devices = program.get_info(cl.program_info.DEVICES)
    return bytes(program.get_info(cl.program_info.BINARIES)[devices.index(device)])


def _build(program: Handle, device: cl.Device, options: Sequence[str]) -> Handle:
    try:
        program._build(options=" ".join(options).encode(), devices=[device])
    except cl.Error as error:
        raise BuildError(str(error), program.get_build_info(device, cl.program_build_info.LOG)) from None
    return program
