"""Parses sources, or takes the result from the disk cache if their headers are unchanged."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from .._base.errors import BuildError
from .._base.lazy import preload
from .._lang.opencl_c import headers as _headers
from .._lang.opencl_c import probe as _probe
from .._lang.opencl_c.parsed import ParsedSource
from .._lang.opencl_c.software_images import PREDEFINED
from .._lang.opencl_c.source import Source
from ..plugin import Session
from .builder import Builder
from .threads import Once

_FORMAT = "5"  # of the cached results


class Reader:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._probes: dict[object, Once[None]] = {}
        self._macros: dict[tuple[str, ...], dict[str, str | None]] = {}

    def read(self, source: Source) -> ParsedSource:
        builder = self._builder
        source = source._replace(include_dirs=source.include_dirs + _headers.bundled_dirs())
        key = builder.key("parsed", _FORMAT, source.text, repr(source[1:]))
        if (entry := builder.cache.get(key)) is not None:
            parsed = ParsedSource.loads(entry)
            if _headers.unchanged(parsed.files):
                builder.count(signature_hits=1)
                return parsed
        preload("xbackend._lang.opencl_c.preprocess", "xbackend._lang.opencl_c.frontend")
        from .._lang.opencl_c.frontend import read
        from .._lang.opencl_c.preprocess import preprocess

        found = preprocess(source, functools.partial(self._ask, source), builder.info.macro_prefixes)
        parsed = read(found.text, found.dialect, found.files)._replace(lasting=found.lasting)
        builder.count(parses=1)
        if found.lasting:
            builder.cache.put(key, parsed.dumps())
        return parsed

    def _ask(
        self, source: Source, names: set[str], likely: Callable[[], Iterable[str]]
    ) -> dict[str, str | None]:
        """Return the driver's macros of these names. A probe costs a build, so it asks about `likely` too."""
        options, ours = source.options, PREDEFINED if source.software_images else {}
        known = self._macros.setdefault(options, {})
        if not names <= known.keys():
            known.update(json.loads(self._builder.cache.get(self._builder.key("macros", *options)) or "{}"))
        if not names <= known.keys():
            wanted = _probe.common().union(names, filter(_probe.can_ask, likely()))
            probe = Once(self._builder.threads, functools.partial(self._learn, known, wanted, options))
            self._probes.setdefault((options, wanted), probe).result()
        return {name: ours.get(name, known[name]) for name in names}

    def _learn(self, known: dict[str, str | None], names: frozenset[str], options: tuple[str, ...]) -> None:
        builder = self._builder
        if not (unknown := sorted(names.difference(known))):
            return
        try:
            with builder.span("probe the driver's macros"):
                known.update(ask_driver(builder.session, unknown, options))
        except BuildError as error:
            message = f"nothing compiles with the options {' '.join(options)}: {error}\n{error.log}"
            raise BuildError(message.strip(), error.log) from None
        builder.count(probes=1)
        builder.cache.put(builder.key("macros", *options), json.dumps(known.copy()).encode())


def ask_driver(session: Session, names: Sequence[str], options: Sequence[str]) -> dict[str, str | None]:
    """Run a kernel that reports how the driver defines these macros. An undefined one gives None."""
    text, size = _probe.kernel(names)
    result = np.zeros(size, np.uint8)
    kernel = session.kernel(session.build(text, options), "xb_probe")
    queue, memory = session.create_queue(), session.allocate(size)
    ran = kernel.launch(queue, [memory], (1,), (1,), None, ())
    events = [ran, session.read(queue, memory, 0, result, [ran])]
    session.flush(queue)
    session.wait(events)
    session.free(memory)
    return _probe.answers(names, result.tobytes())
