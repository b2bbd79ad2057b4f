"""Checks a launch's images and samplers, and picks the native or the software build."""

from __future__ import annotations

import sys
from typing import Any, Literal

from .._base.errors import ArgumentError, ClosedError
from .._base.signature import Param
from .._engine import Operation
from .._memory import image_layout
from .._memory.image import ImageMemory
from .._memory.region import Region
from ..plugin import Fault
from . import image_checks
from .dispatch import Dispatcher
from .launcher import Bound, Forms, Launcher
from .sampler import Sampler
from .sequences import sequence
from .sizing import Sizing
from .transfers import Transfers


def takes_images(params: tuple[Param, ...]) -> bool:
    return any(param.image_ndim or param.is_sampler for param in params)


def promised(kernel: str, param: Param, access: Literal["r", "w", "rw"]) -> Param:
    """Apply `with_access`. An image's qualifier leaves open only whether all of it is written."""
    if not param.image_ndim:
        return param._replace(access=access)
    if (access == "r") != (param.access == "r"):
        raise ArgumentError(f"kernel {kernel!r}: {param.name}={access!r} contradicts its type, {param.ctype}")
    return param._replace(overwrites=access == "w")


class ImageLauncher(Launcher):
    def __init__(
        self,
        transfers: Transfers,
        dispatcher: Dispatcher,
        forms: Forms,
        params: tuple[Param, ...],
        name: str,
        sizing: Sizing,
    ) -> None:
        super().__init__(transfers, dispatcher, forms, params, name, sizing)
        self._params, self._name = params, name
        self._images = [i for i, param in enumerate(params) if param.image_ndim]
        self._samplers = [i for i, param in enumerate(params) if param.is_sampler]
        self._needs_software: dict[object, bool] = {}
        """The outcome of the checks for each set of formats and samplers that has passed them."""
        self._in_software: Launcher | None = None

    def check(
        self,
        args: tuple[Any, ...],
        global_size: object,
        local_size: object,
        global_offset: object,
        recorded: bool,
    ) -> Operation:
        if self._unsupported or len(args) != len(self._params):
            return super().check(tuple(args), global_size, local_size, global_offset, recorded)  # it raises
        bound, images = list(args), self._checked_images(args)
        samplers = {index: self._sampler(index, args[index]) for index in self._samplers}
        key = (*(image.format for image in images.values()), *samplers.values())
        if (needs_software := self._needs_software.get(key)) is None:
            needs_software = self._needs_software[key] = self._check_calls(args, images, samplers)
        transfers = self._transfers.images
        if not needs_software and all(image.is_native for image in images.values()):
            for index, image in images.items():
                bound[index] = self._bind(index, image)
            for index, sampler in samplers.items():
                bound[index] = Bound(transfers.sampler(sampler), [], [])
            return super().check(tuple(bound), global_size, local_size, global_offset, recorded)
        before: list[Operation] = []
        after: list[Operation] = []
        for index, image in images.items():
            bound[index] = self._bind(index, self._stand_in(index, image, before, after))
        for index, sampler in samplers.items():
            bound[index] = Bound(_flags(sampler).to_bytes(4, sys.byteorder), [], [])
        launch = self._software_launcher().prepare(
            tuple(bound), global_size, local_size, global_offset, recorded
        )
        return sequence(self._label, [*before, launch, *after]) if before else launch

    def _software_launcher(self) -> Launcher:
        if self._in_software is None:
            self._engine.check_may_wait()
            forms = self._forms.with_software_images()
            self._in_software = Launcher(
                self._transfers, self._dispatcher, forms, self._params, self._name, self._sizing
            )
        return self._in_software

    def _stand_in(
        self, index: int, image: ImageMemory, before: list[Operation], after: list[Operation]
    ) -> ImageMemory:
        """Return a software image as it is. Copy a native one, with steps before and after the launch."""
        if not image.is_native:
            return image
        param, transfers = self._params[index], self._transfers
        copy, header = transfers.images.software(image.shape, image.format)
        before.append(header)
        if not param.overwrites:
            before.append(transfers.device_copy(copy.pixels, image.pixels))
        if param.access != "r":
            after.append(transfers.device_copy(image.pixels, copy.pixels))
        return copy

    def _bind(self, index: int, image: ImageMemory) -> Bound:
        """A kernel may leave pixels out, so unless it has promised not to, it builds on the old ones."""
        param, pixels = self._params[index], image.pixels
        reads = [] if param.overwrites else [pixels]
        if not image.is_native:
            reads.append(pixels.storage.bytes(0, pixels.start))
        return Bound(pixels.storage.block.handle, reads, [] if param.access == "r" else [pixels])

    # Checks

    def _checked_images(self, args: Any) -> dict[int, ImageMemory]:
        images: dict[int, ImageMemory] = {}
        for index in self._images:
            image, param = self._image(index, args[index]), self._params[index]
            for earlier, other in images.items():
                if other.pixels.storage.memory is image.pixels.storage.memory and not (
                    param.access == self._params[earlier].access == "r"
                ):
                    reason = f"it is {self._params[earlier].name!r} too, and a written one can't be"
                    raise self._wrong(index, args[index], reason)
            images[index] = image
        return images

    def _image(self, index: int, arg: Any) -> ImageMemory:
        param, image = self._params[index], getattr(arg, "_memory", None)
        if not isinstance(image, ImageMemory):
            raise self._wrong(index, arg, "an image takes an Image (see to_image)")
        storage = image.pixels.storage
        if storage.engine is not self._engine:
            raise self._wrong(index, arg, "it belongs to another context; queue.copy brings it here")
        if storage.freed:
            raise ClosedError(f"{self._label}, parameter {param.name!r}: the image has been freed")
        region: Region = arg._pixels._region
        if region.shape != image.pixels.shape:
            raise self._wrong(index, arg, "a kernel takes a whole image, not a region; pass its copy()")
        if (ndim := len(image.shape)) != param.image_ndim:
            raise self._wrong(index, arg, f"it has {ndim} dimension{'s' if ndim > 1 else ''}")
        if param.access not in image.access:
            reason = f"it was created {'read' if image.access == 'r' else 'write'}-only"
            raise self._wrong(index, arg, reason)
        return image

    def _sampler(self, index: int, arg: object) -> Sampler:
        if not isinstance(arg, Sampler):
            raise self._wrong(index, arg, "a sampler takes xb.Sampler(...)")
        return arg

    def _check_calls(self, args: Any, images: dict[int, ImageMemory], samplers: dict[int, Sampler]) -> bool:
        """Raise if an image does not suit the kernel's calls. Return whether it must sample in software."""
        params, faults = self._params, self._engine.info.faults
        flags = {params[index].name: _flags(sampler) for index, sampler in samplers.items()}
        for index, image in images.items():
            if reason := image_checks.unsuited(params[index], image.format, flags):
                raise self._wrong(index, args[index], reason)
        return (
            self._transfers.images.prefers_software
            or (Fault.IMAGE_TYPEDEF in faults and any(param.aliased for param in params))
            or any(image_checks.needs_software(params[i], images[i].format, flags, faults) for i in images)
        )

    def _wrong(self, index: int, arg: object, reason: str) -> ArgumentError:
        return self._mistake(self._slots[index], arg, reason)


def _flags(sampler: Sampler) -> int:
    return image_layout.sampler(sampler.normalized, sampler.addressing, sampler.filter)
