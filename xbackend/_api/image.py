"""Images: pixels that kernels read through samplers."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from .._base.errors import ArgumentError, ClosedError
from .._base.placeholder import Placeholder
from .._base.values import Integers, Timeout, describe
from .._engine import Operation
from .._memory import views
from .._memory.image import ImageMemory, as_format, as_image_shape, spell
from .._ops import snapshots
from .._ops.transfers import between
from ..plugin import Foreign, ImageFormat
from .buffer import Buffer, Index, unwrapped
from .event import Event, commands_of
from .operators import DeviceData

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    from .context import Context
    from .queue import Queue


class Image(DeviceData):
    """Pixels on the device. Contexts make them; indexing gives a region, which shares them."""

    __slots__ = ("__weakref__", "_memory", "_pixels")

    def __init__(self, memory: ImageMemory, pixels: Buffer | None = None) -> None:
        self._memory = memory
        self._pixels = Buffer(memory.pixels) if pixels is None else pixels
        """With the channels as a last axis. It never leaves the core, since a native image is no buffer."""

    @property
    def context(self) -> Context:
        return self._pixels.context

    @property
    def shape(self) -> tuple[int, ...]:
        """In numpy's order, without the channels."""
        return self._pixels.shape[: self.ndim]

    @property
    def ndim(self) -> int:
        return self._pixels.ndim - len(self._memory.channel_axis)

    @property
    def size(self) -> int:
        """In pixels."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._pixels.nbytes

    @property
    def dtype(self) -> np.dtype[Any]:
        """Of a channel, as it is stored."""
        return self._memory.format.dtype

    @property
    def channels(self) -> int:
        return self._memory.format.channels

    @property
    def normalized(self) -> bool:
        """Whether kernels see its integers as floats."""
        return self._memory.format.normalized

    @property
    def is_native(self) -> bool:
        """Whether it is one of the driver's images, and not a buffer that kernels sample in software."""
        return self._memory.is_native

    def __len__(self) -> int:
        if not self.ndim:
            raise ArgumentError("one pixel has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        whole = self._memory
        part = "" if self.shape == whole.shape else f"region {self.shape} of "
        notes = ", in software" * (not whole.is_native) + ", freed" * whole.pixels.storage.freed
        return (
            f"<Image {part}{whole.shape} with {spell(whole.format)} on {self.context.device.selector}{notes}>"
        )

    def __getitem__(self, index: Index) -> Image:
        """A region, by integers and slices with no step."""
        items = index if isinstance(index, tuple) else (index,)
        try:
            if not all(map(_picks_a_box, items)):
                raise ValueError("use integers and slices, with no step")
            channels = (slice(None),) * len(self._memory.channel_axis)
            return Image(self._memory, Buffer(views.indexed(self._checked()._region, (*items, *channels))))
        except ValueError as error:
            raise ArgumentError(f"can't index {self!r} with {index!r}: {error}") from None

    def __setitem__(self, index: Index, value: object) -> None:
        """Fill a region with a pixel, or copy an image, a buffer or an array to it. It doesn't wait."""
        region = self[index]
        is_pixel = isinstance(value, (tuple, list)) and self.channels > 1 and all(map(np.isscalar, value))
        if is_pixel or np.isscalar(value) or isinstance(value, Placeholder):
            self.context._dispatcher.run(region._fill(self.context, value), None)
        else:
            region._checked()[...] = value._checked() if isinstance(value, Image) else value

    def get(
        self,
        timeout: Timeout = None,
        *,
        wait_for: Iterable[Event] | None = (),
        out: NDArray[Any] | None = None,
    ) -> NDArray[Any]:
        """Wait for the commands that write these pixels, and return them, with any channels last."""
        return self._matching(out).get(timeout, wait_for=wait_for, out=out)

    def get_async(
        self, *, wait_for: Iterable[Event] | None = (), out: NDArray[Any] | None = None
    ) -> tuple[NDArray[Any], Event]:
        """Start a download. The array holds the pixels once the event has completed."""
        return self._matching(out).get_async(wait_for=wait_for, out=out)

    def set(
        self, array: ArrayLike, timeout: Timeout = None, *, wait_for: Iterable[Event] | None = ()
    ) -> None:
        """Overwrite the pixels with an array of their dtype and shape, and wait for that."""
        source = snapshots.as_array(self.context._dispatcher, array)
        self._matching(source).set(source, timeout, wait_for=wait_for)

    def copy(self, *, wait_for: Iterable[Event] | None = ()) -> Image:
        """A new image with the same pixels. It doesn't wait."""
        return _holding(self.context, self._checked(), self.shape, self._memory.format, wait_for)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ArgumentError("an image can't become a numpy array without a copy")
        return self._checked().__array__(dtype)

    def add_event(self, event: Event) -> None:
        """Count an event as a pending write: later commands wait for it, and readers fail if it does."""
        self._checked().add_event(event)

    def clear_error(self) -> None:
        """Accept the old contents of pixels that failed commands should have written."""
        self._checked().clear_error()

    def free(self) -> None:
        """Give up the image, and with it every region, once pending commands have ended. It never waits."""
        self._pixels.free()

    def native(self, timeout: Timeout = None, *, queue: Queue | None = None) -> Any:
        """The binding's image, or its memory for one in software. It waits as `Buffer.native` does."""
        pixels, engine = self._checked(), self.context._engine
        if self.shape != self._memory.shape:
            raise ArgumentError("only a whole image can be handed to a binding; use the region's copy()")
        if not self.is_native:
            return pixels.native(timeout, queue=queue)
        region = self.context._boundary.hand_over(pixels, timeout, queue)
        return engine.call(engine.interop.export, "image", region.storage.block.handle)

    def _checked(self) -> Buffer:
        storage = self._memory.pixels.storage
        if storage.freed and not storage.engine.closed:
            raise ClosedError("the image has been freed")
        return self._pixels

    def _matching(self, other: object) -> Buffer:
        """Its pixels, for a copy. Both sides have one shape, unless either is flat."""
        if isinstance(other, (Buffer, np.ndarray)) and other.shape != self._pixels._region.shape:
            ours, theirs = ([n for n in each.shape if n != 1] for each in (self._pixels, other))
            if ours != theirs and len(ours) > 1 and len(theirs) > 1:
                raise ArgumentError(
                    f"can't copy between pixels of the shape {self._pixels.shape} and the shape {other.shape}"
                )
        return self._checked()

    def _fill(self, context: Context, value: object) -> Operation:
        if context is not self.context:
            raise ArgumentError("what is filled is an image of another context")
        return context._transfers.images.fill(self._memory, self._checked()._checked(), value)


def _picks_a_box(item: object) -> bool:
    if isinstance(item, slice):
        return item.step is None or (hasattr(item.step, "__index__") and operator.index(item.step) == 1)
    return item is Ellipsis or hasattr(item, "__index__")


def copy_operands(dst: Any, src: Any) -> tuple[Any, Any]:
    """With their pixels in place of images."""
    dst, src = unwrapped(dst), unwrapped(src)
    if isinstance(src, Image):
        src = src._matching(dst)
    if isinstance(dst, Image):
        dst = dst._matching(src)
    return dst, src


def empty_image(context: Context, shape: Integers, format: ImageFormat) -> Image:
    lengths, images = as_image_shape(shape), context._transfers.images
    memory = images.native(lengths, format)
    if memory is None:
        memory, header = images.software(lengths, format)
        context._dispatcher.initialise(header)
    return Image(memory)


def to_image(
    context: Context, array: Any, channels: SupportsIndex, normalized: bool, wait_for: Iterable[Event] | None
) -> Image:
    source = array._checked() if isinstance(array, Image) else unwrapped(array)
    if not isinstance(source, Buffer):
        source = snapshots.as_array(context._dispatcher, source)
    format = as_format(source.dtype, channels, normalized)
    channels = format.channels
    if channels > 1 and source.shape[-1:] != (channels,):
        raise ArgumentError(
            f"{channels} channels must be the last axis of the array, whose shape is {source.shape}"
        )
    shape = source.shape[:-1] if channels > 1 else source.shape
    if isinstance(source, Buffer):
        return _holding(context, source, shape, format, wait_for)
    image = empty_image(context, shape, format)
    context._upload(image._memory.pixels, source, commands_of(wait_for))
    context._note_contents(image._memory.pixels)
    return image


def _holding(
    context: Context, source: Buffer, shape: Integers, format: ImageFormat, wait_for: Iterable[Event] | None
) -> Image:
    """A new image, and a copy into it that belongs to no queue."""
    region, commands, image = source._checked(), commands_of(wait_for), empty_image(context, shape, format)
    if source.context is context:
        operation = context._transfers.device_copy(image._memory.pixels, region)
    else:
        operation = between(context._transfers, image._memory.pixels, source.context._transfers, region)
    context._dispatcher.note_result(image._memory.pixels)
    context._dispatcher.run(operation, None, commands)
    return image


def wrap_image(context: Context, native: object, shape: object, dtype: object) -> Image | None:
    """None if it is not one of the binding's images."""
    engine = context._engine
    if isinstance(native, Image):
        raise ArgumentError("this Image is xbackend's already")
    images = engine.session.images
    foreign = None if images is None else engine.call(images.adopt_image, native)
    if foreign is None:
        return None
    if shape is not None or dtype is not None:
        raise ArgumentError(f"shape and dtype are for buffers, and {describe(native)} has its own")
    format = foreign.format
    nbytes = math.prod(foreign.size) * format.channels * format.dtype.itemsize
    bare = context._boundary.adopt_memory(native, Foreign("memory", foreign.handle, 0, nbytes))
    storage = bare._region.storage
    storage.image = foreign.size, format
    return Image(ImageMemory(storage, 0, foreign.size[::-1], format, foreign.access))
