"""Has each kernel compiled once: shares builds, batches them, and keeps their binaries."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Protocol, TypeAlias

from .. import __version__
from .._base.build_stats import BuildStats
from .._base.errors import BuildError, ClosedError, Error
from .._devices.listing import Device
from ..plugin import Capability, Handle, Session
from ._pool import Pool, Task
from ._worker import Compile, Payload, build
from ._workers import Workers, cores
from .cache import Cache, digest

_FORMAT = "1"  # of the cache's entries
_BATCH = 64  # kernels in one build, so that workers can share a large program
_POINTER, _BINARY = b">", b"="

Build: TypeAlias = "Future[Handle]"


class Buildable(Protocol):
    options: tuple[str, ...]

    def keys(self, name: str) -> tuple[str, str]:
        """Digests that identify a kernel's build: among this context's programs, and on disk."""

    def payload(self, names: Sequence[str] | None) -> Payload:
        """What to compile for these kernels; for None, the whole source."""

    def title(self, names: Sequence[str]) -> str: ...

    def explain(self, names: Sequence[str], error: BuildError) -> BuildError: ...


def closed() -> ClosedError:
    return ClosedError("the context was closed before the build ended")


class Builder:
    def __init__(
        self,
        device: Device,
        session: Session,
        span: Callable[[str], contextlib.AbstractContextManager[object]],
        owner: object,
    ) -> None:
        """`span` shows a block in the trace. A build that is queued or running keeps `owner` alive."""
        self.session, self.span, self.selector = session, span, device.selector
        self._owner = owner
        self.cache = Cache()
        self.stats = BuildStats()
        self.has_binaries = Capability.BINARIES in device.capabilities
        self.is_closed = False
        self._identity = (
            device.backend,
            device.name,
            device.platform,
            device.platform_version,
            device.driver_version,
        )
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._builds: weakref.WeakValueDictionary[str, Build] = weakref.WeakValueDictionary()
        self.batches: weakref.WeakValueDictionary[str, Build] = weakref.WeakValueDictionary()
        """For each batch that was loaded from disk, the build of one of its kernels."""
        self._recent: deque[Build] = deque(maxlen=256)  # these outlive their programs
        self.planning: Pool[Task] = Pool("read", 1)
        self.urgent: Pool[_Job] = Pool("build", max(cores(), 4))
        # More threads would only queue for the driver's lock, holding builds that workers could take.
        self._ahead: Pool[_Job] = Pool("build", 1)
        self._workers = Workers(device, self._ahead)

    def key(self, *parts: str) -> str:
        """A key for the disk cache, on this device and driver."""
        return digest(_FORMAT, __version__, *self._identity, *parts)

    def count(self, **amounts: int) -> None:
        with self._lock:
            self.stats = self.stats._replace(**{k: getattr(self.stats, k) + n for k, n in amounts.items()})

    def now(self, source: Buildable, name: str) -> Build:
        """Build a kernel ahead of those that nobody is waiting for.

        Even this runs on a thread, because a caller inside the driver would be deaf to Ctrl-C.
        """
        (found,), new = self._claim(source, [name])
        job = (
            _Job(self, source, new) if new else self._ahead.withdraw(lambda job: found in job.builds.values())
        )
        if job is not None:
            self.urgent.submit(job)
        return found

    def ahead(self, source: Buildable, names: Sequence[str]) -> list[Build]:
        """Queue kernels in batches: each call to the driver has a fixed cost of several kernels' worth."""
        builds, new = self._claim(source, names)
        items, batches = list(new.items()), math.ceil(len(new) / _BATCH)
        for i in range(batches):
            self._ahead.submit(_Job(self, source, dict(items[i::batches])))
        if self.has_binaries:
            self._workers.consider()
        return builds

    def forget(self, key: str) -> None:
        with self._lock:
            self._builds.pop(key, None)

    def close(self) -> None:
        """Cancel what is queued. A build inside this process can't be stopped, and is waited for."""
        if os.getpid() != self._pid:
            return
        self.is_closed = True
        pools = self.planning, self.urgent, self._ahead
        for pool in pools:
            pool.close()
        self._workers.close()
        for pool in pools:
            pool.join()
        self._recent.clear()

    def _claim(self, source: Buildable, names: Sequence[str]) -> tuple[list[Build], dict[str, Build]]:
        """The builds of these kernels, and by name those that the caller must start."""
        builds, new = [], {}
        keys = [source.keys(name)[0] for name in names]
        with self._lock:
            for name, key in zip(names, keys, strict=True):
                if (found := self._builds.get(key)) is None:
                    found = new[name] = self._builds[key] = Future()
                    self._recent.append(found)
                builds.append(found)
        return builds, new


class _Job:
    """Some kernels of one source, built together if they all compile."""

    def __init__(
        self, builder: Builder, source: Buildable, builds: dict[str, Build], binary: bytes = b""
    ) -> None:
        """`binary` is what a worker made of them."""
        self._builder, self._source, self.builds, self._binary = builder, source, builds, binary

    def run(self, worker: Compile | None = None) -> None:
        try:
            names = list(self.builds)
            if self._binary and (program := self._load(names, self._binary)) is not None:
                self._deliver(names, program, self._binary)
            elif names := self._load_cached():
                self._build(names, worker, first=True)
        except BaseException as error:
            self._abandon(error)

    def cancel(self) -> None:
        self._abandon(closed())

    def _abandon(self, error: BaseException) -> None:
        """Fail for a reason that is not the source's, so that a later use tries again."""
        for name, future in self.builds.items():
            if not future.done():
                self._builder.forget(self._source.keys(name)[0])
                future.set_exception(error)

    def _load_cached(self) -> list[str]:
        """Return the kernels that remain. One that was built in a batch has a pointer to its binary."""
        builder = self._builder
        for name, future in self.builds.items() if builder.has_binaries else ():
            entry = builder.cache.get(builder.key(self._source.keys(name)[1]))
            batch = entry[1:].decode() if entry and entry.startswith(_POINTER) else ""
            if sibling := builder.batches.get(batch):
                future.set_result(sibling.result())
                continue
            entry = builder.cache.get(batch) if batch else entry
            if entry and (program := self._load([name], entry[1:])) is not None:
                builder.count(cache_hits=1)
                future.set_result(program)
                if batch:
                    builder.batches[batch] = future
        return [name for name, future in self.builds.items() if not future.done()]

    def _load(self, names: list[str], binary: bytes) -> Handle | None:
        """None if the driver refuses it."""
        with contextlib.suppress(Error), self._builder.span(f"load {self._source.title(names)}"):
            return self._builder.session.build_binary(binary, self._source.options)
        return None

    def _build(self, names: list[str], worker: Compile | None, first: bool = False) -> None:
        source = self._source
        payload = source.payload(names)
        error = self._attempt(names, payload, worker)
        if error is None:
            return
        if len(names) == 1:
            # The cut may be at fault.
            whole = source.payload(None)
            if whole != payload and self._attempt(names, whole, worker) is None:
                return
        elif not first or self._compiles(source.payload([])):
            self._build(names[: len(names) // 2], worker)
            self._build(names[len(names) // 2 :], worker)
            return
        self._builder.count(failures=len(names))
        error = source.explain(names, error)
        for name in names:
            self.builds[name].set_exception(error)

    def _compiles(self, payload: Payload) -> bool:
        with contextlib.suppress(BuildError):
            build(self._builder.session, payload, self._source.options)
            return True
        return False

    def _attempt(self, names: list[str], payload: Payload, worker: Compile | None) -> BuildError | None:
        builder, options = self._builder, self._source.options
        try:
            with builder.span(f"build {self._source.title(names)}"):
                if worker is not None and (binary := worker(payload, options)):
                    # Loading may wait for a build in this process. The worker should not.
                    moved = {name: self.builds[name] for name in names}
                    self.builds = {name: each for name, each in self.builds.items() if name not in moved}
                    builder.urgent.submit(_Job(builder, self._source, moved, binary))
                    return None
                if builder.is_closed:
                    raise closed()
                program = build(builder.session, payload, options)
        except BuildError as error:
            return error
        self._deliver(names, program, b"")
        return None

    def _deliver(self, names: list[str], program: Handle, binary: bytes) -> None:
        builder = self._builder
        if builder.has_binaries and builder.cache.limit:
            with contextlib.suppress(Error):
                self._store(names, binary or builder.session.binary(program))
        builder.count(builds=1, kernels=len(names), worker_builds=bool(binary))
        for name in names:
            self.builds[name].set_result(program)

    def _store(self, names: list[str], binary: bytes) -> None:
        builder = self._builder
        keys = [builder.key(self._source.keys(name)[1]) for name in names]
        # A batch has a key of its own, so that no pointer can come to name a binary without its kernel.
        home = keys[0] if len(keys) == 1 else digest(*keys)
        builder.cache.put(home, _BINARY + binary)
        for key in keys:
            if key != home:
                builder.cache.put(key, _POINTER + home.encode())


def when_all(builds: Sequence[Build], finish: Callable[[BaseException | None], None]) -> None:
    """Call `finish` once every build has ended, with the first error."""
    remaining = iter(range(len(builds), -1, -1))

    def ended(_: object) -> None:
        if not next(remaining):
            finish(next(filter(None, (each.exception() for each in builds)), None))

    for each in builds:
        each.add_done_callback(ended)
    ended(None)
