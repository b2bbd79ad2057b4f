"""Checks a launch's images and samplers, and picks the native or the software build."""

from __future__ import annotations

from typing import Any, Literal

from .._base.errors import ArgumentError, ClosedError
from .._base.signature import Param
from .._engine import Operation, Span
from .._memory import image_layout
from .._memory.image import ImageMemory, read_as, spell
from .._memory.region import Region
from .dispatch import Dispatcher
from .launcher import Bound, Forms, Launcher
from .sampler import Sampler
from .sequences import sequence
from .sizing import Sizing
from .transfers import Transfers


def takes_images(params: tuple[Param, ...]) -> bool:
    return any(param.image_ndim or param.is_sampler for param in params)


def promised(kernel: str, param: Param, access: Literal["r", "w", "rw"]) -> Param:
    """For `with_access`. An image's qualifier leaves one thing open: whether all of it is written."""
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
        self._suited: dict[int, object] = {}
        """The format that each image parameter last accepted."""
        self._in_software: Launcher | None = None

    def prepare(
        self,
        args: tuple[Any, ...],
        global_size: object,
        local_size: object,
        global_offset: object,
        recorded: bool,
    ) -> Operation:
        if self._unsupported or len(args) != len(self._params):
            return super().prepare(tuple(args), global_size, local_size, global_offset, recorded)  # it raises
        bound, images = list(args), self._checked_images(args)
        samplers = {index: self._sampler(index, args[index], images) for index in self._samplers}
        transfers = self._transfers.images
        if not transfers.prefers_software and all(image.is_native for image in images.values()):
            for index, image in images.items():
                bound[index] = self._bind(index, image)
            for index, sampler in samplers.items():
                bound[index] = Bound(transfers.sampler(sampler), [], [])
            return super().prepare(tuple(bound), global_size, local_size, global_offset, recorded)
        before: list[Operation] = []
        after: list[Operation] = []
        for index, image in images.items():
            bound[index] = self._bind(index, self._stand_in(index, image, before, after))
        for index, sampler in samplers.items():
            flags = image_layout.sampler(sampler.normalized, sampler.addressing, sampler.filter)
            bound[index] = Bound(flags, [], [])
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
        """The image or, for a native one, a copy in software, with the steps around the launch."""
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
        reads: list[Span] = [] if param.overwrites else [pixels]
        if not image.is_native:
            reads.append(Span(pixels.storage, 0, pixels.start))
        return Bound(pixels.storage.block.handle, reads, [] if param.access == "r" else [pixels])

    # Checks

    def _checked_images(self, args: Any) -> dict[int, ImageMemory]:
        images: dict[int, ImageMemory] = {}
        for index in self._images:
            image, param = self._image(index, args[index]), self._params[index]
            for earlier, other in images.items():
                if other.pixels.memory.ranges is image.pixels.memory.ranges and not (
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
        if self._suited.get(index) != image.format:
            if reason := _unsuited(param, image):
                raise self._wrong(index, arg, reason)
            self._suited[index] = image.format
        return image

    def _sampler(self, index: int, arg: object, images: dict[int, ImageMemory]) -> Sampler:
        if not isinstance(arg, Sampler):
            raise self._wrong(index, arg, "a sampler takes xb.Sampler(...)")
        if arg.filter == "linear":
            kinds = {read_as(image.format) for i, image in images.items() if self._params[i].access != "w"}
            if kinds and "f" not in kinds:
                reason = (
                    "the kernel's images hold integers, which can be filtered only if they are normalized"
                )
                raise self._wrong(index, arg, reason)
        return arg

    def _wrong(self, index: int, arg: object, reason: str) -> ArgumentError:
        return self._mistake(self._slots[index], arg, reason)


def _unsuited(param: Param, image: ImageMemory) -> str:
    """Why the kernel's calls on a parameter are wrong. It may choose among several kinds as it runs."""
    calls, suffix = param.image_calls.split(), read_as(image.format)
    for call in calls:
        verb = call.partition("_")[0]
        if verb[0] not in param.access:
            return f"the kernel calls {call} on it, so the parameter must be {verb}_only"
    suffixes = [call.partition("_image")[2].replace("h", "f") for call in calls]
    if not calls or suffix in suffixes:
        return ""
    wanted = f"{calls[0].partition('_')[0]}_image{suffix}"
    remedy = (
        ", unless it is made with normalized=True"
        if "f" in suffixes and image.format.dtype.itemsize < 4
        else ""
    )
    return f"the kernel calls {' and '.join(calls)} on it, and {spell(image.format)} needs {wanted}{remedy}"
