"""Gets a recipe's outline, from the disk cache if its headers are unchanged."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable

from .._base.errors import BuildError
from .._base.lazy import preload
from .._lang.opencl_c import headers as _headers, probe as _probe
from .builder import Builder
from .crew import Once
from .._lang.opencl_c.outline import Outline
from .._lang.opencl_c.recipe import Recipe
from .._lang.opencl_c.software_images import PREDEFINED

_FORMAT = "4"  # of cached outlines


class Reader:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._probes: dict[object, Once[None]] = {}
        self._macros: dict[tuple[str, ...], dict[str, str | None]] = {}

    def outline(self, recipe: Recipe) -> Outline:
        builder = self._builder
        if "include" in recipe.text:
            recipe = recipe._replace(include_dirs=recipe.include_dirs + _headers.bundled_dirs())
        key = builder.key("outline", _FORMAT, recipe.text, repr(recipe[1:]))
        if (entry := builder.cache.get(key)) is not None:
            outline = Outline.loads(entry)
            if _headers.unchanged(outline.files):
                builder.count(signature_hits=1)
                return outline
        preload("xbackend._lang.opencl_c.preprocess", "xbackend._lang.opencl_c.frontend")
        from .._lang.opencl_c.frontend import outline as read
        from .._lang.opencl_c.preprocess import preprocess

        source = preprocess(recipe, functools.partial(self._ask, recipe))
        outline = read(source.text, source.dialect, source.files)
        builder.count(parses=1)
        if source.lasting:
            builder.cache.put(key, outline.dumps())
        return outline

    def _ask(
        self, recipe: Recipe, names: set[str], likely: Callable[[], Iterable[str]]
    ) -> dict[str, str | None]:
        """The driver's macros of these names. A probe costs a build, so it asks about `likely` too."""
        options, ours = recipe.options, PREDEFINED if recipe.software_images else {}
        known = self._macros.setdefault(options, {})
        if not names <= known.keys():
            known.update(json.loads(self._builder.cache.get(self._builder.key("macros", *options)) or "{}"))
        if not names <= known.keys():
            wanted = _probe.common().union(names, filter(_probe.can_ask, likely()))
            probe = Once(self._builder.crew, functools.partial(self._learn, known, wanted, options))
            self._probes.setdefault((options, wanted), probe).result()
        return {name: ours.get(name, known[name]) for name in names}

    def _learn(self, known: dict[str, str | None], names: frozenset[str], options: tuple[str, ...]) -> None:
        builder = self._builder
        if not (unknown := sorted(names.difference(known))):
            return
        try:
            with builder.span("probe the driver's macros"):
                known.update(_probe.ask(builder.session, unknown, options))
        except BuildError as error:
            message = f"nothing compiles with the options {' '.join(options)}: {error}\n{error.log}"
            raise BuildError(message.strip(), error.log) from None
        builder.count(probes=1)
        builder.cache.put(builder.key("macros", *options), json.dumps(known.copy()).encode())
