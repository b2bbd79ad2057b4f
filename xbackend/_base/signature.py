"""What the compiler side tells the launch side about a kernel."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ..plugin import Handle, Size


class Param(NamedTuple):
    """A kernel parameter. For a pointer, `dtype`, `lanes` and `alignment` describe what it points to."""

    name: str
    space: Literal["global", "constant", "local", "private"]
    dtype: np.dtype[Any] | None
    """The scalar type, of a vector too. Raw bytes (`V12`) for a struct; None for `void` and images."""
    access: Literal["r", "w", "rw"]
    ctype: str
    """The type as C spells it, for messages."""
    lanes: int = 1
    """The components of a vector. One of three takes the room of four."""
    alignment: int = 1
    """In bytes."""
    signless: bool = False
    """An integer that may be signed or unsigned: a SPIR-V module need not say. `dtype` is the signed one."""


class KernelCode(Protocol):
    """One kernel of a program, compiled when it is first loaded."""

    @property
    def name(self) -> str: ...

    @property
    def params(self) -> tuple[Param, ...]: ...

    @property
    def unsupported(self) -> str:
        """Why the kernel can't be called (it takes an image, say); empty if it can."""

    @property
    def required_local_size(self) -> Size | None:
        """The three numbers of `reqd_work_group_size`."""

    def load(self) -> tuple[Handle, str]:
        """Return the built program and the kernel's name in it. The first call compiles, and blocks."""

    def load_shifted(self) -> tuple[Handle, str] | None:
        """Like `load`, for a variant that takes views at any offset; None if there can't be one.

        After the kernel's own parameters the variant has a `ulong` for each global or constant pointer,
        in order: the number of bytes to add to it.
        """
