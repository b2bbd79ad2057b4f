"""Checks that the private functions of pyopencl that we call, for speed, still have the same parameters.

We pass their arguments by position, so a release that reordered two offsets would move the wrong bytes in
silence.
"""

from __future__ import annotations

import functools
import re

from xbackend import BackendUnavailable

KNOWN_RELEASE = "2026.1.5"

_RECT_COPY = "queue src dst src_origin dst_origin region src_pitches dst_pitches wait_for"
_RECT = "queue mem hostbuf buffer_origin host_origin region buffer_pitches host_pitches wait_for is_blocking"
_IMAGE = "queue mem origin region hostbuf row_pitch slice_pitch wait_for is_blocking"
PARAMETERS = {
    "Kernel._set_arg_buf": "self arg0 arg1",
    "_Program._build": "self options devices",
    "_create_program_with_il": "arg0 arg1",
    "_enqueue_read_buffer": "queue mem hostbuf src_offset wait_for is_blocking",
    "_enqueue_write_buffer": "queue mem hostbuf dst_offset wait_for is_blocking",
    "_enqueue_copy_buffer": "queue src dst byte_count src_offset dst_offset wait_for",
    "_enqueue_fill_buffer": "queue mem pattern offset size wait_for",
    "_enqueue_marker_with_wait_list": "queue wait_for",
    "_enqueue_barrier_with_wait_list": "queue wait_for",
    "_enqueue_copy_buffer_rect": _RECT_COPY,
    "_enqueue_read_buffer_rect": _RECT,
    "_enqueue_write_buffer_rect": _RECT,
    "_enqueue_read_image": _IMAGE,
    "_enqueue_write_image": _IMAGE,
    "_enqueue_copy_image": "queue src dest src_origin dest_origin region wait_for",
    "_enqueue_copy_buffer_to_image": "queue src dest offset origin region wait_for",
    "_enqueue_copy_image_to_buffer": "queue src dest origin region offset wait_for",
}


@functools.cache
def check_private_calls() -> None:
    import pyopencl as cl

    changed = []
    for name, expected in PARAMETERS.items():
        function: object = cl
        for part in ("_cl", *name.split(".")):
            function = getattr(function, part, None)
        if function is None or not _takes(function, expected.split()):
            changed.append(name)
    if changed:
        raise BackendUnavailable(
            f"pyopencl {getattr(cl, 'VERSION_TEXT', '')} lacks or has changed {', '.join(changed)}. "
            f"Use a newer xbackend, or a release that is known to work: pip install pyopencl=={KNOWN_RELEASE}"
        )


def _takes(function: object, names: list[str]) -> bool:
    """Whether it has these parameters, then only optional ones. nanobind puts the signature in `__doc__`."""
    signature = re.match(r"\w+\((.*)\) -> ", function.__doc__ or "")
    if signature is None:  # a wrapper, such as a profiler's, tells us nothing
        return True
    found = re.findall(r"(?:^|, )(self|\w+(?=:))((?:(?!, \w+:).)*)", signature[1])
    further = found[len(names) :]
    return [name for name, _ in found[: len(names)]] == names and all(" = " in rest for _, rest in further)
