"""What the compiler side tells the launch side about a kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from .layout import Struct


class ImageRead(NamedTuple):
    """A call that reads an image through a sampler."""

    function: str
    sampler: str | int
    """The name of the kernel's parameter, or the flags of a sampler that is written in the source.

    Flags that can't be known before the launch are 0, which no valid sampler has.
    """
    at_integers: bool
    """Whether the coordinates are integers."""


class Param(NamedTuple):
    """A kernel parameter. For a pointer, `dtype`, `lanes` and `alignment` describe what it points to."""

    name: str
    space: Literal["global", "constant", "local", "private"]
    dtype: np.dtype[Any] | None
    """The scalar type, of a vector too. A structured dtype for a struct; None for `void` and images."""
    access: Literal["r", "w", "rw"]
    ctype: str
    """The type as C spells it, for messages."""
    lanes: int = 1
    """The components of a vector. One of three takes the room of four."""
    alignment: int = 1
    """In bytes."""
    signless: bool = False
    """An integer that may be signed or unsigned: a SPIR-V module need not say. `dtype` is the signed one."""
    extent: int = 1
    """For a pointer to arrays, as in `float (*rows)[4]`, the elements of one."""
    struct: Struct | None = None
    """What records are checked against. Unlike `dtype`, it knows unions, padding lanes and open signs.

    Beside a scalar `dtype`, it is only how they must start: SPIR-V may show no more of a struct.
    """
    image_ndim: int = 0
    """1 to 3 for an image, whose `access` is that of its qualifier."""
    is_sampler: bool = False
    image_calls: str = ""
    """The built-in functions that the kernel applies to an image."""
    overwrites: bool = False
    """`with_access` has promised that the kernel writes every pixel of this image."""
    image_reads: tuple[ImageRead, ...] = ()
    aliased: bool = False
    """The type of this image or sampler is named by a typedef."""


class KernelCode(Protocol):
    """One kernel of a program, compiled when it is first loaded."""

    @property
    def name(self) -> str: ...

    @property
    def params(self) -> tuple[Param, ...]: ...

    @property
    def unsupported(self) -> str:
        """Why the kernel can't be called (it takes a pipe, say); empty if it can."""

    @property
    def required_local_size(self) -> tuple[int, ...] | None:
        """The three numbers of `reqd_work_group_size`."""

    @property
    def static_local_bytes(self) -> int:
        """The room that its own `local` variables take, with those of any kernel that it calls."""

    @property
    def build_log(self) -> str:
        """What the compiler says of it, warnings included."""

    def build(self, finish: Callable[[BaseException | None], None]) -> None:
        """Start compiling in the background. `finish` is called once, with the error or None."""

    def load(self) -> tuple[Any, str]:
        """Return the built program and the kernel's name in it. The first call compiles, and blocks."""

    def load_shifted(self) -> tuple[Any, str] | None:
        """Load the variant that takes views at any offset. Return None if there can't be one.

        After the kernel's own parameters the variant has a `ulong` for each global or constant pointer,
        in order: the number of bytes to add to it.
        """

    def load_offset(self, shifted: bool) -> tuple[Any, str] | None:
        """Load the variant that takes a global offset as arguments. Return None if there can't be one.

        It has three more `ulong` parameters at its end, one for each dimension. With `shifted`, they
        follow those of `load_shifted`.
        """

    def with_software_images(self) -> KernelCode:
        """Return the same kernel, taking a buffer for each image and a `uint` for each sampler."""
