"""Rewrites a source so that its images are buffers, and its samplers integers.

Macros do nearly all of it, so they reach whatever the source's own macros make, and no line moves. Kernels
keep their parameters, so this can follow any other rewrite.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from pathlib import Path

from ..._base.lazy import preload
from ..._memory import image_layout
from . import lexer
from .lexer import Edit
from .parsed import ParsedSource

_FEATURES = ("__IMAGE_SUPPORT__", "cl_khr_3d_image_writes", "__opencl_c_images", "__opencl_c_3d_image_writes")
PREDEFINED = dict.fromkeys(_FEATURES, "1") | {name: str(n) for name, n in image_layout.CONSTANTS.items()}
"""What a source's conditions should see, whatever the driver says."""

_TYPES = ("image1d", "image2d", "image3d", "sampler")
_QUERIES = ("width", "height", "depth", "dim", "channel_data_type", "channel_order")
_BUILT_INS = (
    *(f"{verb}_image{suffix}" for verb in ("read", "write") for suffix in ("f", "i", "ui", "h")),
    *(f"get_image_{query}" for query in _QUERIES),
)
_RENAMED = {
    **{name: f"xb_{name}" for name in _BUILT_INS},
    **{f"{name}_t": f"xb_{name}" for name in _TYPES},
    **{prefix + name: "" for name in ("read_only", "write_only", "read_write") for prefix in ("", "__")},
}
_TYPE = re.compile(rf"\b(?:{'|'.join(_TYPES)})_t\b")
_HALF = re.compile(r"\b(?:read|write)_imageh\b|\bcl_khr_fp16\b")


def rewrite(text: str, parsed: ParsedSource, options: tuple[str, ...]) -> str:
    """`text` is cut or made from the parsed's. One with no images is returned as it is."""
    masked = lexer.mask(text)
    params = (param for kernel in parsed.kernels.values() for param in kernel.params)
    if not _TYPE.search(masked) and not any(param.image_ndim for param in params):
        return text
    if "sampler_t" in masked:
        text = _with_constant_samplers(text, parsed, options)
    # Inlined and not optimized, it needs so much private memory that work-groups must shrink.
    return library(half=bool(_HALF.search(masked)), inline="-cl-opt-disable" not in options) + text


@functools.cache
def library(half: bool, inline: bool = True) -> str:
    constants = {**image_layout.CONSTANTS, "XB_HEADER_BYTES": image_layout.HEADER_BYTES, "XB_HALF": int(half)}
    constants["XB_OPTIMIZED"] = int(inline)
    code = Path(__file__).with_name("software_images.cl").read_text()
    return f'{_define(constants)}#line 1 "<software images>"\n{code}{_define(_RENAMED)}'


def _define(macros: Mapping[str, object]) -> str:
    """Some drivers have macros of these names."""
    return "".join(f"#undef {name}\n#define {name} {value}\n" for name, value in macros.items())


def _with_constant_samplers(text: str, parsed: ParsedSource, options: tuple[str, ...]) -> str:
    """A sampler at file scope need only be `const`; an integer must be `constant`."""
    preload(f"{__package__}.frontend")
    from clang.cindex import CursorKind

    from . import frontend
    from .clang import Cursor, Dialect, Unit

    def lacks_space(cursor: Cursor) -> bool:
        words = cursor.type.get_canonical().spelling.split() if cursor.kind == CursorKind.VAR_DECL else ()
        return "sampler_t" in words and "__constant" not in words

    dialect = Dialect(options, parsed.driver_macros)
    unit = Unit(text, dialect, bodies=False)
    groups = frontend.groups(unit, lexer.mask(text))
    if crowded := [each for each in groups if len(each.cursors) > 1 and any(map(lacks_space, each.cursors))]:
        text = frontend.expand(text, dialect, crowded)
        unit = Unit(text, dialect, bodies=False)
    starts = {start for start, _, cursor in unit.declarations() if lacks_space(cursor)}
    return lexer.edit(text, [Edit(start, start, "constant ") for start in sorted(starts)])
