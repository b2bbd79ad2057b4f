"""Writes the kernel for `Context.elementwise`."""

from __future__ import annotations

import re

from .lexer import mask

NAME = "elementwise"

_WORK_ITEMS = re.compile(
    r"\b(?:get_(?:global|local|group|num|enqueued|work|(?:max_)?sub)_\w+|barrier|\w*(?:work|sub)_group_\w+)\b"
)
_OTHER_AXES = re.compile(r"\bget_(?:global|group|local)_(?:linear_id|id\s*\(\s*[^\s0])")
_SPACE = re.compile(r"\b(?:__)?(?:global|constant|local)\b")


def source(params: str, body: str, preamble: str) -> str:
    """After `params`, the kernel takes its first index and how many there are."""
    declared = mask(params).strip() not in ("", "void")
    params = params if declared else ""
    # The empty lines end any comment or continued line of the user's.
    return (
        f'#line 1 "<preamble>"\n{preamble}\n\n'
        f'#line 1 "<params>"\nkernel void {NAME}({_with_spaces(params)}\n\n'
        f"{',' if declared else ''} long xb_first, long xb_count) {{ const long xb_item = get_global_id(0); "
        "if (xb_item < xb_count) { const long i = xb_first + xb_item; {\n"
        f'#line 1 "<body>"\n{body}\n\n;}}}}}}\n'
    )


def sees_grid(text: str) -> bool:
    """Whether the user's part of a source asks about work-items, and so would notice any extra ones."""
    return len(_WORK_ITEMS.findall(mask(text))) > 1


def sees_axes(text: str) -> bool:
    return _OTHER_AXES.search(mask(text)) is not None


def _with_spaces(params: str) -> str:
    """Put `global` before each pointer that names no address space."""
    masked = mask(params)
    cuts, depth = [-1], 0
    for found in re.finditer(r"[(),]", masked):
        depth += {"(": 1, ")": -1, ",": 0}[found[0]]
        if found[0] == "," and not depth:
            cuts.append(found.start())
    declarations = []
    for before, end in zip(cuts, [*cuts[1:], len(params)], strict=True):
        code = masked[before + 1 : end]
        implied = ("*" in code or "[" in code) and not _SPACE.search(code)
        declarations.append("global " * implied + params[before + 1 : end])
    return ",".join(declarations)
