"""The downloads of `Buffer.get`, for which the caller has no event."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._engine import FOREVER, Command, Join
from .._memory.region import Region
from .._ops import host, snapshots
from .._ops.recording import RECORDINGS
from .._ops.transfers import check_match, may_share
from .event import finish

if TYPE_CHECKING:
    from numpy.typing import NDArray


class _Unfinished(NamedTuple):
    """A download whose caller has stopped waiting."""

    command: Command
    array: NDArray[Any]
    chunk: object
    version: object
    """What the buffer's last write was when it was enqueued."""


def fetch(region: Region, limit: float, wait_for: Sequence[Command], began: float = 0.0) -> NDArray[Any]:
    """Return a region's contents. After a timeout the next call takes the same download up again."""
    storage = region.storage
    context, engine = storage.owner, storage.engine
    if limit == FOREVER and not storage.downloads:
        if RECORDINGS:
            context._dispatcher.note_unrecorded(region.spans(), ())
        operation, array, chunk = context._transfers.own_download(region)
        operation.is_awaited = True
        finish(engine.submit(operation, None, wait_for))
        result: NDArray[Any] = array if chunk is None else array.copy()
        return result
    began = began or time.monotonic()
    key = (region.start, region.shape, region.strides, region.dtype, *wait_for)
    if storage.downloads is None:
        storage.downloads = {}
    downloads, version = storage.downloads, engine.version(region.span)
    context._dispatcher.note_unrecorded(region.spans(), ())
    download: _Unfinished | None = downloads.pop(key, None)
    try:
        if download is not None and (version is None or download.version != version):
            # The new one would wait for the same commands, and more. Starting it now would only take memory.
            engine.cancel(download.command)
            engine.wait(download.command, limit, began)
            download, version = None, engine.version(region.span)
        if download is None:
            operation, array, chunk = context._transfers.own_download(region)
            operation.is_awaited = True
            download = _Unfinished(engine.submit(operation, None, wait_for), array, chunk, version)
        finish(download.command, limit, began)
    except TimeoutError:
        if download is not None:
            downloads[key] = download if download.version == version else download._replace(version=None)
        raise
    return download.array if download.chunk is None else download.array.copy()


def into(region: Region, target: Any, limit: float, wait_for: Sequence[Command]) -> None:
    """Download into the caller's array, which after Ctrl-C must be theirs again soon."""
    context, engine = region.storage.owner, region.storage.engine
    check_match(target, region)
    if limit != FOREVER and region.nbytes:
        _into_in_time(region, target, limit, wait_for)
        return
    download = context._transfers.download(target, region)
    context._dispatcher.note_unrecorded(download.reads, download.writes)
    download.is_awaited = True
    follows_native_work = engine.shared and may_share(region)
    if region.nbytes and (wait_for or follows_native_work or engine.is_written(region.span)):
        ready = Join(download.label, region.spans())
        ready.nbytes, ready.is_awaited = region.nbytes, True
        engine.check_may_wait()
        finish(engine.submit(ready, None, wait_for))
    finish(engine.submit(download, None, wait_for), limit)


def _into_in_time(region: Region, target: Any, limit: float, wait_for: Sequence[Command]) -> None:
    """A download that the driver has can't be stopped at the timeout, so it goes to an array of ours."""
    context, engine, began = region.storage.owner, region.storage.engine, time.monotonic()
    if not snapshots.may_be_used(engine):
        target[...] = fetch(region, limit, wait_for, began).reshape(target.shape)
        return
    context._dispatcher.note_unrecorded((), [span := host.span_of(target)])
    for command in engine.users(span):
        engine.wait(command, limit, began)
    finish(engine.submit(host.HostCopy(target, fetch(region, limit, wait_for, began))))
