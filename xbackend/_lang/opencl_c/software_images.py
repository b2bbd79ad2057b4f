"""Rewrites a source so that its images are buffers, and its samplers integers.

Macros do nearly all of it, so they reach whatever the source's own macros make, and no line moves. Kernels
keep their parameters, so this can follow any other rewrite.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path

from ..._base.lazy import preload
from ..._memory import image_layout
from . import lexer
from .lexer import Edit
from .macros import Macros
from .parsed import ParsedSource

LIBRARY_NAME = "<software images>"

_FEATURES = ("__IMAGE_SUPPORT__", "cl_khr_3d_image_writes", "__opencl_c_images", "__opencl_c_3d_image_writes")
PREDEFINED = dict.fromkeys(_FEATURES, "1") | {name: str(n) for name, n in image_layout.CONSTANTS.items()}
"""What a source's conditions should see, whatever the driver says."""
CONSTANTS = "".join(f"#undef {name}\n#define {name} {n}\n" for name, n in image_layout.CONSTANTS.items())
"""Directives that give the flags of samplers and formats the values that the core uses."""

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
_RENAMED["CLK_IMAGE_MEM_FENCE"] = "CLK_GLOBAL_MEM_FENCE"  # the pixels are in global memory


def rewrite(text: str, parsed: ParsedSource, options: tuple[str, ...]) -> str:
    """Rewrite a text that was cut or made from the parsed source. One with no images is returned as it is."""
    masked = lexer.mask(text)
    words = Macros(masked).may_contain(masked, [*_RENAMED, "cl_khr_fp16"])
    if words.isdisjoint(f"{name}_t" for name in _TYPES):
        return text
    if "sampler_t" in words:
        text = _with_constant_samplers(text, parsed, options)
    switches = {
        "XB_HALF": not words.isdisjoint(("read_imageh", "write_imageh", "cl_khr_fp16")),
        "XB_READ_WRITE": not words.isdisjoint(("read_write", "__read_write")),
        # Inlined and not optimized, the library needs so much private memory that work-groups must shrink.
        "XB_OPTIMIZED": "-cl-opt-disable" not in options,
    }
    return _reserved(_define({name: int(is_on) for name, is_on in switches.items()})) + library() + text


@functools.cache
def library() -> str:
    constants = CONSTANTS + _define({"XB_HEADER_BYTES": image_layout.HEADER_BYTES})
    code = Path(__file__).with_name("software_images.cl").read_text()
    return _reserved(f'{constants}#line 1 "{LIBRARY_NAME}"\n{code}{_define(_RENAMED)}')


def in_users_words(log: str) -> str:
    """Return a compiler's log with the names that the source has, in place of the library's."""
    for name, renamed in _RENAMED.items():
        log = log.replace(f"__{renamed}", name) if renamed.startswith("xb_") else log
    return log


def _reserved(code: str) -> str:
    """Give the library's names the prefix that C reserves, so that none can be a user's too."""
    return code.replace("xb_", "__xb_").replace("XB_", "__XB_")


def _define(macros: Mapping[str, object]) -> str:
    """Return directives that define macros, whether or not the driver has some of these names."""
    return "".join(f"#undef {name}\n#define {name} {value}\n" for name, value in macros.items())


def _with_constant_samplers(text: str, parsed: ParsedSource, options: tuple[str, ...]) -> str:
    """Make samplers at file scope `constant`, as an integer must be there. A sampler need only be `const`."""
    preload(f"{__package__}.frontend")
    from clang.cindex import CursorKind

    from .clang import Cursor, Dialect, Unit
    from .expansion import expand, groups
    from .types import address_space, is_sampler

    def lacks_space(cursor: Cursor) -> bool:
        is_variable = cursor.kind == CursorKind.VAR_DECL and is_sampler(cursor.type)
        return is_variable and address_space(cursor.type) != "constant"

    dialect = Dialect(options, parsed.driver_macros)
    unit = Unit(text, dialect, bodies=False)
    shared = [each for each in groups(unit, lexer.mask(text)) if len(each.cursors) > 1]
    if crowded := [each[:2] for each in shared if any(map(lacks_space, each.cursors))]:
        unit = Unit(expand(text, dialect, crowded), dialect, bodies=False)
    starts = {start for start, _, cursor in unit.declarations() if lacks_space(cursor)}
    return lexer.edit(unit.text, [Edit(start, start, "__constant ") for start in starts])
