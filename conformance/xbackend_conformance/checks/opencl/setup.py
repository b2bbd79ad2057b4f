"""The steps with which OpenCL's own checks set up and verify their memory."""

from __future__ import annotations

from collections.abc import Callable

from ...authoring import Rig, check
from ._clauses import cite
from ._memory import SETUP, SHAPES, Block, Picture, Shared

KINDS: dict[str, Callable[[Rig], object]] = {
    "buffer": Block,
    "image": lambda rig: [Picture(rig, shape) for shape in SHAPES.values()],
    "svm": Shared,
}


@check(
    SETUP,
    "A blocking read of all of a new buffer, image or SVM allocation gives its initial bytes.",
    cite("Reading, Writing and Copying Buffer Objects", "clEnqueueReadImage", "clEnqueueSVMMemcpy"),
    forms=KINDS,
)
def initial_contents(rig: Rig, create: Callable[[Rig], object]) -> None:
    """Creating the memory verifies it."""
    create(rig)
