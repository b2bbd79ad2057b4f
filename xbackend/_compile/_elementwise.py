"""Writes the kernel for `Context.elementwise`."""

from __future__ import annotations

import re

from ._lexer import mask

NAME = "elementwise"

_SPACE = re.compile(r"\b(?:__)?(?:global|constant|local)\b")


def source(params: str, body: str, preamble: str) -> str:
    # The empty lines end any comment or continued line of the user's.
    return (
        f'#line 1 "<preamble>"\n{preamble}\n\n'
        f'#line 1 "<params>"\nkernel void {NAME}({_with_spaces(params)}\n\n'
        ") { const long i = get_global_id(0); {\n"
        f'#line 1 "<body>"\n{body}\n\n;}}}}\n'
    )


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
