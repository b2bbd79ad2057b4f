"""What is known about a source once it has been read."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._base.layout import Struct
from ..._base.signature import Param
from ...plugin import Size


class Dialect(NamedTuple):
    """What a text is parsed under."""

    options: Sequence[str]
    """The build options that the driver gets."""
    driver_macros: str
    """Directives and declarations that come after the specification's."""


class Signature(NamedTuple):
    name: str
    params: tuple[Param, ...]
    required_local_size: Size | None = None
    unsupported: str = ""
    readable: bool = True
    """False if the declaration has an error, so that `params` means nothing."""
    static_local_bytes: int = 0


class Variant(NamedTuple):
    """What a rewritten kernel takes after its own parameters, in this order."""

    shifted: bool
    """A byte offset for each buffer."""
    origin: bool
    """The three numbers of the global offset."""


def unsupported(kernel: str, params: Sequence[Param]) -> str:
    for param in params:
        if param.space == "private" and param.dtype is None and not (param.image_ndim or param.is_sampler):
            return (
                f"kernel {kernel!r} can't be called: its parameter {param.name!r} has the type "
                f"{param.ctype}, and image arrays, image buffers, depth images, pipes and device queues "
                "are not offered"
            )
    return ""


class Piece(NamedTuple):
    """The text of a function's definition, or of a macro call that makes several."""

    start: int
    end: int
    functions: tuple[str, ...]
    removable: bool
    """Whether the other functions mean the same without it."""


class ParsedSource(NamedTuple):
    text: str
    """The source with its defines and includes in place, its conditions decided, and `#line` directives."""
    driver_macros: str
    """Directives that give the front end the driver's macros."""
    files: dict[str, str | None]
    """The fingerprint of each header that was read, and None for each path where one was sought in vain."""
    kernels: dict[str, Signature]
    pieces: tuple[Piece, ...]
    stateful: bool
    """Its kernels may share variables, so they must stay in one program."""
    lasting: bool = True
    """Nothing but `files` can change it."""

    def dumps(self) -> bytes:
        return json.dumps(self, default=lambda dtype: dtype.str).encode()

    @classmethod
    def loads(cls, data: bytes) -> ParsedSource:
        text, driver_macros, files, records, pieces, *flags = json.loads(data)
        kernels = {}
        for name, params, size, *rest in records.values():
            typed = tuple(_restored(Param(*each)) for each in params)
            kernels[name] = Signature(name, typed, size and tuple(size), *rest)
        pieces = tuple(Piece(start, end, tuple(names), removable) for start, end, names, removable in pieces)
        return cls(text, driver_macros, files, kernels, pieces, *flags)


def _restored(param: Any) -> Any:
    """Restore the types of a `Param` that has been through JSON."""
    param = param._replace(image_reads=())
    if param.struct is None:
        return param._replace(dtype=param.dtype and np.dtype(param.dtype))
    struct = Struct.from_lists(*param.struct)
    return param._replace(dtype=struct.dtype(), struct=struct)
