"""Gets each kernel compiled once. Builds are shared and batched, and their binaries are kept on disk."""

from __future__ import annotations

import contextlib
import copy
import functools
import importlib.metadata
import math
import os
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, TypeVar

from .._base.build_stats import BuildStats
from .._base.digest import digest
from .._base.errors import BuildError, Error, Unsupported
from .._devices.listing import Device
from .._lang.opencl_c import warnings as _warnings
from ..plugin import Capability, DeviceInfo, Handle, Session
from . import translation
from .cache import Cache
from .threads import Backlog, BuildThreads, Once, closed, on_build_thread
from .translation import TranslatingSession
from .worker import Payload, build
from .workers import Worker, Workers, cores

T = TypeVar("T")

_FORMAT = "2"  # of the cache's entries
_VERSION = importlib.metadata.version("xbackend")
_BATCH = 64  # kernels in one build, so that workers can share a large program
_TRANSLATORS = 8  # at most, at once
_POINTER, _BINARY = b">", b"="


@dataclass(eq=False)
class _Built:
    """A program that can be referred to weakly."""

    program: Handle | None
    """None once the builder has closed."""


Outcomes: TypeAlias = Mapping[str, _Built | BuildError]
"""What became of each kernel of a build, by its key in this context."""
Build: TypeAlias = Once[Outcomes]
Finish: TypeAlias = Callable[[BaseException | None], None]


class Buildable(Protocol):
    options: tuple[str, ...]
    builds: dict[str, Build]
    """Each kernel's build, by its key. The builder fills this in, and keeps only weak references itself."""

    def keys(self, name: str) -> tuple[str, str]:
        """Return the digests that identify a kernel's build: among this context's programs, and on disk."""

    def payload(self, names: Sequence[str] | None, verbatim: bool = False) -> Payload:
        """Return what to compile for these kernels or, for None, the whole source.

        If it is `verbatim`, it has no workaround for the driver's faults, so its errors read as the source.
        """

    def groups(self, names: Sequence[str]) -> Iterable[Sequence[str]]:
        """Sort kernels into lists that may be built together without changing any of them."""

    def title(self, names: Sequence[str]) -> str: ...

    def explain(self, names: Sequence[str], error: BuildError) -> BuildError: ...


class Builder:
    def __init__(
        self,
        device: Device,
        info: DeviceInfo,
        session: Session,
        span: Callable[[str], contextlib.AbstractContextManager[object]],
        owner: object,
    ) -> None:
        """`span` shows a block in the trace. A build that is queued or running keeps `owner` alive."""
        self.session, self.span, self.selector = session, span, device.selector
        self.info, self._owner = info, owner
        self.threads = BuildThreads(self._catch_up)
        self.cache = Cache()
        self.has_binaries = Capability.BINARIES in device.capabilities
        self._counts = BuildStats()._asdict()
        self._identity: tuple[str, ...] = (
            device.backend,
            device.name,
            device.platform,
            device.platform_version,
            device.driver_version,
        )
        self.refusal = ""
        """Why OpenCL C can't be translated for a device that needs it."""
        self._translating: TranslatingSession | None = None
        if translation.is_needed(device):
            self._translate_for(device)
        self._pid = os.getpid()
        self._shared: weakref.WeakValueDictionary[str, Build] = weakref.WeakValueDictionary()
        self.batches: weakref.WeakValueDictionary[str, _Built] = weakref.WeakValueDictionary()
        """The batches that were loaded from disk."""
        self._programs: set[weakref.ref[_Built]] = set()
        self._recent: deque[Build] = deque(maxlen=256)  # these outlive their programs
        self._unfinished: dict[Finish, Callable[..., None]] = {}
        """The plan of each call of `ahead`."""
        self._plans = Backlog(self.threads, 1)
        # Unless they translate, more threads would only queue for the driver's lock, holding builds that
        # workers could take.
        self._ahead = Backlog(self.threads, min(cores(), _TRANSLATORS) if self._translating else 1)
        self._workers = Workers(device, self.threads, self._ahead)

    @property
    def stats(self) -> BuildStats:
        return BuildStats(**self._counts)

    def key(self, *parts: str) -> str:
        """Return a key for the disk cache, on this device and driver."""
        return digest(_FORMAT, _VERSION, *self._identity, *parts)

    def count(self, **amounts: int) -> None:
        for name, amount in amounts.items():
            self._counts[name] += amount

    def keep(self, program: Handle) -> _Built:
        built = _Built(program)
        self._programs.add(weakref.ref(built, self._programs.discard))
        return built

    def aside(self, function: Callable[[], T]) -> T:
        """Call a function on a build thread, away from Ctrl-C, which libclang's callbacks would swallow."""
        return Once(self.threads, function).result()

    def now(self, source: Buildable, name: str) -> Handle:
        """Return a kernel's program, which is built ahead of those that nobody is waiting for."""
        ((key, found),) = self._builds(source, [name]).items()
        if isinstance(outcome := found.result()[key], BuildError):
            raise copy.copy(outcome)  # a shared one would pile up its callers' tracebacks
        if (program := outcome.program) is None:
            raise closed()
        return program

    def ahead(self, source: Buildable, names: Callable[[], Sequence[str]], finish: Finish) -> None:
        """Build in the background, and call `finish` with the first error. Only its first call may count.

        `names` is called in the background too, since it may have to read the source.
        """

        def end(error: BaseException | None) -> None:
            finish(error)
            self._unfinished.pop(finish, None)

        plan = self._unfinished[finish] = functools.partial(self._plan, source, names, end)
        if self.threads.closed:
            end(closed())
        elif (
            on_build_thread()
        ):  # a finalizer has taken over what may be the very thread that would do the work
            plan(at_once=True)
        else:
            self._plans.add(Once(self.threads, plan))

    def close(self) -> None:
        """Cancel what is queued. A build inside this process can't be stopped, and is waited for."""
        if os.getpid() != self._pid:
            return
        self.threads.close()
        for finish in self._unfinished.copy():
            finish(closed())
        self._workers.kill()
        self.threads.join()
        if self._translating:
            self._translating.compiler.close()
        for held in (self._unfinished, self._plans, self._ahead, self._recent):
            held.clear()
        # A program holds the driver's context, and on a GPU that holds half a gigabyte.
        for reference in self._programs.copy():
            if built := reference():
                built.program = None

    def _translate_for(self, device: Device) -> None:
        try:
            self._translating = TranslatingSession(self.session, device, self.cache, self.count)  # type: ignore[abstract]
        except Unsupported as error:  # the device still takes SPIR-V
            self.refusal = str(error)
            return
        self.session = self._translating
        self._identity += (self._translating.identity,)

    def _catch_up(self) -> None:
        for plan in self._unfinished.copy().values():
            plan(at_once=True)

    def _plan(
        self, source: Buildable, names: Callable[[], Sequence[str]], finish: Finish, at_once: bool = False
    ) -> None:
        try:
            builds = self._builds(source, names())
            if at_once:
                for each in builds.values():
                    each.result()
        except BaseException as error:
            finish(error)
            return
        _when_all(builds, finish)
        for each in dict.fromkeys(builds.values()):
            if not each.started:
                self._ahead.add(each)
        if self.has_binaries and not self._translating:
            self._workers.consider()

    def _builds(self, source: Buildable, names: Sequence[str]) -> dict[str, Build]:
        """Return each kernel's build by its key. Batches share the fixed cost of calling the driver."""
        wanted = {source.keys(name)[0]: name for name in names}
        for key in wanted.keys() - source.builds.keys():
            if (shared := self._shared.get(key)) is not None:
                source.builds.setdefault(key, shared)
        new = {name: key for key, name in wanted.items() if key not in source.builds}
        for group in source.groups(list(new)) if len(new) > 1 else [list(new)]:
            count = math.ceil(len(group) / _BATCH)
            for batch in ({new[name]: name for name in group[i::count]} for i in range(count)):
                made: Build = Once(self.threads, functools.partial(_Batch.run, self, source, batch))
                self._recent.append(made)
                for key in batch:
                    self._shared[key] = source.builds.setdefault(key, made)
        return {key: source.builds[key] for key in wanted}


class _Batch:
    """Some kernels of one source, built together if they all compile."""

    def __init__(self, builder: Builder, source: Buildable) -> None:
        self._builder, self._source = builder, source
        self._outcomes: dict[str, _Built | BuildError] = {}
        self._binaries: list[tuple[list[str], bytes]] = []
        """What a worker has made."""

    @classmethod
    def run(
        cls, builder: Builder, source: Buildable, names: dict[str, str], worker: Worker | None = None
    ) -> Outcomes:
        """Build the kernels, which `names` has by key. An error in the source is an outcome."""
        batch = cls(builder, source)
        if remaining := [name for name in names.values() if not batch._load_cached(name)]:
            batch._build(remaining, worker, first=True)
        if worker is not None:
            worker.release()  # loading may wait for a build in this process, and the worker should not
        for made, binary in batch._binaries:
            if (program := batch._load(made, binary)) is None:
                batch._build(made, None)
            else:
                batch._deliver(made, program, binary)
        return {key: batch._outcomes[name] for key, name in names.items()}

    def _load_cached(self, name: str) -> bool:
        """Load a kernel from the disk cache. If it was built in a batch, its entry points to that."""
        builder = self._builder
        entry = builder.cache.get(builder.key(self._source.keys(name)[1])) if builder.has_binaries else None
        batch = entry[1:].decode() if entry and entry.startswith(_POINTER) else ""
        if (built := builder.batches.get(batch)) is None:
            entry = builder.cache.get(batch) if batch else entry
            if not entry or (program := self._load([name], entry[1:])) is None:
                return False
            builder.count(cache_hits=1)
            built = builder.keep(program)
            if batch:
                builder.batches[batch] = built
        self._outcomes[name] = built
        return True

    def _load(self, names: list[str], binary: bytes) -> Handle | None:
        """Return the program of a binary, or None if the driver refuses it."""
        binaries = self._builder.session.binaries
        assert binaries is not None
        with contextlib.suppress(Error), self._builder.span(f"load {self._source.title(names)}"):
            return binaries.build_binary(binary, self._source.options)
        return None

    def _build(self, names: list[str], worker: Worker | None, first: bool = False) -> None:
        source = self._source
        payload = source.payload(names)
        error = self._attempt(names, payload, worker)
        if error is None:
            return
        if len(names) == 1:
            # The cut may be at fault, or else a workaround. The last error is in the user's own words.
            whole, verbatim = source.payload(None), source.payload(names, verbatim=True)
            if whole != payload and self._attempt(names, whole, worker) is None:
                return
            if verbatim != payload and (error := self._attempt(names, verbatim, worker)) is None:
                return
        elif not first or self._compiles(source.payload([])):
            self._build(names[: len(names) // 2], worker)
            self._build(names[len(names) // 2 :], worker)
            return
        self._builder.count(failures=len(names))
        self._outcomes |= dict.fromkeys(names, source.explain(names, error))

    def _compiles(self, payload: Payload) -> bool:
        with contextlib.suppress(BuildError):
            build(self._builder.session, payload, self._source.options)
            _refuse_warnings(payload, self._source.options)
            return True
        return False

    def _attempt(self, names: list[str], payload: Payload, worker: Worker | None) -> BuildError | None:
        builder, options = self._builder, self._source.options
        try:
            with builder.span(f"build {self._source.title(names)}"):
                if worker is not None and (binary := worker.compile(payload, options)):
                    _refuse_warnings(payload, options)
                    self._binaries.append((names, binary))
                    return None
                if builder.threads.closed:
                    raise closed()
                program = build(builder.session, payload, options)
                _refuse_warnings(payload, options)
        except BuildError as error:
            return error
        self._deliver(names, program, b"")
        return None

    def _deliver(self, names: list[str], program: Handle, binary: bytes) -> None:
        builder = self._builder
        if builder.has_binaries and builder.session.binaries and builder.cache.limit:
            with contextlib.suppress(Error):
                self._store(names, binary or builder.session.binaries.binary(program))
        builder.count(builds=1, kernels=len(names), worker_builds=bool(binary))
        self._outcomes |= dict.fromkeys(names, builder.keep(program))

    def _store(self, names: list[str], binary: bytes) -> None:
        builder = self._builder
        keys = [builder.key(self._source.keys(name)[1]) for name in names]
        # A batch has a key of its own, so that no pointer can come to name a binary without its kernel.
        home = keys[0] if len(keys) == 1 else digest(*keys)
        builder.cache.put(home, _BINARY + binary)
        for key in keys:
            if key != home:
                builder.cache.put(key, _POINTER + home.encode())


def _refuse_warnings(payload: Payload, options: Sequence[str]) -> None:
    """Make `-Werror` count on a driver that has let a source pass in spite of it."""
    is_strict = "-Werror" in options and "-w" not in options
    if is_strict and isinstance(payload, str) and (found := _warnings.warnings(payload, options)):
        log = "\n".join(f"{place}: error: {text} [-Werror]" for place, text in found.items())
        raise BuildError("warnings are errors", log)


def _when_all(builds: Mapping[str, Build], finish: Finish) -> None:
    """Call `finish` once every build has ended, with the first error."""
    ends: dict[str, object] = dict.fromkeys(builds)
    remaining = iter(range(len(builds), -1, -1))

    def count_down() -> None:
        if not next(remaining):
            finish(next((end for end in ends.values() if isinstance(end, BaseException)), None))

    def ended(key: str, outcome: Outcomes | BaseException) -> None:
        ends[key] = outcome if isinstance(outcome, BaseException) else outcome[key]
        count_down()

    for key, each in builds.items():
        each.when_done(functools.partial(ended, key))
    count_down()
