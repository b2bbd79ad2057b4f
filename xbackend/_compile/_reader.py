"""Gets a recipe's outline, from the disk cache if its headers are unchanged."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable

from .._base.errors import BuildError
from .._base.lazy import preload
from . import _headers, _probe
from ._builder import Builder
from ._crew import Once
from ._outline import Outline
from ._recipe import Recipe


class Reader:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._probes: dict[object, Once[None]] = {}
        self._macros: dict[tuple[str, ...], dict[str, str | None]] = {}

    def outline(self, recipe: Recipe) -> Outline:
        builder = self._builder
        key = builder.key("outline", recipe.text, repr(recipe[1:]))
        if (entry := builder.cache.get(key)) is not None:
            outline = Outline.loads(entry)
            if _headers.unchanged(outline.files):
                builder.count(signature_hits=1)
                return outline
        preload(f"{__package__}._flatten", f"{__package__}._frontend")
        from . import _flatten, _frontend

        driver_macros = functools.partial(self._driver_macros, recipe.options)
        outline = _frontend.outline(*_flatten.flatten(recipe, driver_macros))
        builder.count(parses=1)
        builder.cache.put(key, outline.dumps())
        return outline

    def _driver_macros(self, options: tuple[str, ...], texts: Iterable[str]) -> str:
        """Directives that make libclang agree with the driver on every condition in the texts."""
        if not (names := _probe.tested(texts)):
            return ""
        known = self._macros.setdefault(options, {})
        if not names <= known.keys():
            probe = Once(self._builder.crew, functools.partial(self._learn, known, names, options))
            self._probes.setdefault((options, frozenset(names | _probe.COMMON)), probe).result()
        return "".join(
            f"#undef {name}\n" + ("" if known[name] is None else f"#define {name} {known[name]}\n")
            for name in sorted(names)
        )

    def _learn(self, known: dict[str, str | None], names: set[str], options: tuple[str, ...]) -> None:
        builder = self._builder
        key = builder.key("macros", *options)
        known.update(json.loads(builder.cache.get(key) or "{}"))
        if names <= known.keys():
            return
        try:
            with builder.span("probe the driver's macros"):
                known.update(
                    _probe.ask(builder.session, sorted((names | _probe.COMMON) - known.keys()), options)
                )
        except BuildError as error:
            message = f"nothing compiles with the options {' '.join(options)}: {error}\n{error.log}"
            raise BuildError(message.strip(), error.log) from None
        builder.count(probes=1)
        builder.cache.put(key, json.dumps(known).encode())
