"""libclang's warnings, for drivers that have next to none and ignore `-Werror`."""

from __future__ import annotations

from collections.abc import Sequence

from ..._base.lazy import preload

# Those of clang's defaults that don't depend on how the built-in functions are declared.
_GROUPS = (
    *("#warnings", "return-type", "constant-conversion", "literal-conversion", "literal-range", "empty-body"),
    *("division-by-zero", "array-bounds", "shift-count-overflow", "shift-count-negative", "integer-overflow"),
    *("unsequenced", "unused-comparison", "return-stack-address", "sizeof-array-argument", "switch"),
)
_PRAGMAS = '#pragma clang diagnostic ignored "-Weverything"\n' + "".join(
    f'#pragma clang diagnostic warning "-W{group}"\n' for group in _GROUPS
)


def warnings(text: str, options: Sequence[str]) -> dict[str, str]:
    """Return the warnings by their places. Call it on a build thread, where Ctrl-C can't reach libclang."""
    preload(f"{__package__}.clang")
    from .clang import Dialect, Unit

    messages = Unit(text, Dialect(options, _PRAGMAS), builtins=True).messages()
    return {each.place: each.text for each in messages if not each.is_error}
