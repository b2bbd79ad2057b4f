"""The OpenCL calls for a session's methods on images and on rows with gaps between them."""

from __future__ import annotations

from collections.abc import Sequence

from xbackend_conformance.record.steps import Name, Term

_ORDERS = {1: "CL_R", 2: "CL_RG", 4: "CL_RGBA"}
_TYPES = {"u1": "CL_UNSIGNED_INT8", "u2": "CL_UNSIGNED_INT16", "u4": "CL_UNSIGNED_INT32"}


def call_for(words: list[Term]) -> tuple[str, list[Term]] | None:
    """Return the function and its arguments for a method's name and arguments, or None if it is another."""
    match words:
        case "create_image", context, size, [str(dtype), channels, False] if dtype in _TYPES:
            format = [Name(_ORDERS[channels]), Name(_TYPES[dtype])]
            description = [Name(f"CL_MEM_OBJECT_IMAGE{len(size)}D"), *_padded(size, 0), 0, 0, 0, None]
            return "clCreateImage", [context, Name("CL_MEM_READ_WRITE"), format, description, None]
        case "create_sampler", context, normalized, addressing, filter:
            modes = Name(f"CL_ADDRESS_{addressing.upper()}"), Name(f"CL_FILTER_{filter.upper()}")
            return "clCreateSampler", [context, normalized, *modes]
        case ("write_image" | "read_image") as name, _, queue, image, origin, region, host, after:
            verb = name.removesuffix("_image").title()
            return f"clEnqueue{verb}Image", [queue, image, False, *_box(origin, region), 0, 0, host, after]
        case "copy_image", _, queue, target, to, source, start, region, after:
            return "clEnqueueCopyImage", [queue, source, target, _padded(start, 0), *_box(to, region), after]
        case "copy_to_image", _, queue, image, origin, region, memory, offset, after:
            return "clEnqueueCopyBufferToImage", [queue, memory, image, offset, *_box(origin, region), after]
        case "copy_from_image", _, queue, image, origin, region, memory, offset, after:
            return "clEnqueueCopyImageToBuffer", [queue, image, memory, *_box(origin, region), offset, after]
        case "fill_image", _, queue, image, origin, region, colour, after:
            return "clEnqueueFillImage", [queue, image, colour, *_box(origin, region), after]
        case ("write_rect" | "read_rect") as name, _, queue, memory, layout, host, size, after:
            verb, geometry = (
                name.removesuffix("_rect").title(),
                [_origin(layout), [0, 0, 0], size, *layout[1:]],
            )
            return f"clEnqueue{verb}BufferRect", [queue, memory, False, *geometry, 0, 0, host, after]
        case "copy_rect", _, queue, target, to, source, start, size, after:
            geometry = [_origin(start), _origin(to), size, *start[1:], *to[1:]]
            return "clEnqueueCopyBufferRect", [queue, source, target, *geometry, after]
    return None


def _padded(numbers: Sequence[int], filler: int) -> list[int]:
    return [*numbers, filler, filler][:3]


def _box(origin: Sequence[int], region: Sequence[int]) -> tuple[list[int], list[int]]:
    return _padded(origin, 0), _padded(region, 1)


def _origin(layout: Sequence[int]) -> list[int]:
    offset, row_pitch, slice_pitch = layout
    return [offset % row_pitch, offset % slice_pitch // row_pitch, offset // slice_pitch]
