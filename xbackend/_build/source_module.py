"""A program in OpenCL C, which is parsed when first needed and cut down to each kernel."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._base.digest import digest
from .._base.errors import BuildError, Unsupported
from .._base.layout import room
from .._base.lazy import cached, preload
from .._base.signature import ImageRead, Param
from .._lang.opencl_c import headers, software_images, standard
from .._lang.opencl_c.parsed import Dialect, ParsedSource, Signature, Variant
from .._lang.opencl_c.source import Defines, Source
from .._lang.opencl_c.split import Splitter
from ..plugin import Fault
from . import report
from .builder import Builder
from .modules import Code, FixedModule, Module
from .reader import Reader
from .threads import Once
from .worker import Payload

if TYPE_CHECKING:
    from .._lang.opencl_c.clang import Unit

_LANG = "xbackend._lang.opencl_c"  # the modules that need libclang are imported only at a cache miss


class SourceModule(Module):
    """Reads nothing until it is needed, since a family's source need not make sense without its defines."""

    def __init__(self, builder: Builder, reader: Reader, source: Source) -> None:
        super().__init__(builder, source.name)
        self._reader, self._source, self.options = reader, source, source.options
        self._reading = Once(builder.threads, functools.partial(reader.read, source))

    @property
    def _parsed(self) -> ParsedSource:
        return self._reading.result()

    @cached
    def _splitter(self) -> Splitter:
        return Splitter(self._parsed)

    @cached
    def _digest(self) -> str:
        library = software_images.library() if self._source.software_images else ""
        return digest(self._parsed.text, library, *self.options, *sorted(self._builder.info.faults))

    @cached
    def _software_twin(self) -> Module:
        return SourceModule(self._builder, self._reader, self._source._replace(software_images=True))

    @cached
    def _complaints(self) -> str:
        preload(f"{_LANG}.frontend")
        from .._lang.opencl_c.frontend import complaints

        return self._builder.aside(functools.partial(complaints, self._parsed.text, self._dialect))

    @cached
    def _dialect(self) -> Dialect:
        return Dialect(self.options, self._parsed.driver_macros)

    def is_reusable(self) -> bool:
        parsed = self._reading.known()
        return (
            parsed is not None and parsed.lasting and not parsed.stateful and headers.unchanged(parsed.files)
        )

    def size(self) -> int:
        return len((self._reading.known() or self._source).text)

    def anew(self) -> Module:
        return SourceModule(self._builder, self._reader, self._source)

    def analyse(self, label: str, function: Callable[[Unit], object]) -> Any:
        """Return what a function finds in the source's syntax tree, after a round trip through JSON."""

        def run() -> object:
            preload(f"{_LANG}.tree")
            from .._lang.opencl_c.tree import parse

            return function(parse(self._parsed.text, self._dialect))

        return self._remembered(label, run)

    def kernels(self) -> Mapping[str, Signature]:
        return self._parsed.kernels

    def code(self, name: str) -> Code:
        """Fill in the parts of a signature that depend on whole bodies, which few kernels have."""
        kernel, kernels = self.signature(name), self.kernels()
        others = {each for each in kernels if kernels[each].static_local_bytes} - {name}
        may_call_others = others and others & self._splitter.reached(name)
        if may_call_others or any(param.image_ndim for param in kernel.params):
            reached, uses = self._remembered(f"kernel {name}", functools.partial(self._examine, name))
            params = [
                param._replace(image_calls=calls, image_reads=tuple(ImageRead(*each) for each in reads))
                for param in kernel.params
                for calls, reads in [uses.get(param.name, ("", ()))]
            ]
            local_bytes = sum(kernels[each].static_local_bytes for each in reached if each in kernels)
            kernel = kernel._replace(params=tuple(params), static_local_bytes=local_bytes)
        if Fault.LOWERED_ALIGNMENT in self._builder.info.faults:
            kernel = kernel._replace(params=tuple(map(_with_usual_alignment, kernel.params)))
        return Code(self, kernel)

    def payload(self, names: Sequence[str] | None, verbatim: bool = False) -> Payload:
        text = self._with_images(self._cut(names, verbatim))
        # Not every driver builds a program with no kernel.
        return text if names is None or names else f"{text}__kernel void __xb_empty(void) {{}}\n"

    def keys(self, name: str) -> tuple[str, str]:
        if self._parsed.stateful:
            return digest(self._instance), self._digest
        key = digest(self._digest, name)
        return key, key

    def groups(self, names: Sequence[str]) -> Iterable[Sequence[str]]:
        affected = list(filter(self._loses_negations, names))
        return [affected, [name for name in names if name not in affected]]

    def explain(self, names: Sequence[str], error: BuildError) -> BuildError:
        log = error.log if error.log.strip() else "\n".join([str(error), self._complaints]).strip()
        # The text that the driver got: one that ignores `#line` counts what was put before the source too.
        return report.build_error(self._headline(names), log, str(self.payload(names or None, verbatim=True)))

    def names(self) -> tuple[str, ...]:
        if not self.kernels():
            self._check_whole()
        return super().names()

    def signature(self, name: str) -> Signature:
        if name not in self.kernels():
            self._check_whole(name)
        kernel = super().signature(name)
        if not kernel.readable:
            self.load(name)
            headline = f"the driver compiles {self.title([name])}, but its parameters can't be read"
            raise report.build_error(headline, self._complaints, self._parsed.text)
        return kernel

    def check_spelling(self, name: str) -> None:
        if name not in self._source.text:  # a slip, unless a macro or a header makes it
            with contextlib.suppress(BuildError):
                self.signature(name)

    def specialize(self, defines: Defines) -> Module:
        return SourceModule(self._builder, self._reader, self._source.with_defines(defines))

    def with_software_images(self) -> Module:
        if self._source.software_images:
            return self
        if self._parsed.stateful:
            raise Unsupported(
                f"{self._name} has variables, so it can't be built again for an image or a sampler that "
                "the driver can't take; set XBACKEND_IMAGES=software"
            )
        return self._software_twin

    def _remembered(self, label: str, function: Callable[[], object]) -> Any:
        """Return a function's result through the disk cache, so that the next process needs no libclang."""
        builder = self._builder
        key = builder.key("analysis", label, self._digest, self._parsed.driver_macros)

        def run() -> bytes:
            builder.cache.put(key, entry := json.dumps(function()).encode())
            return entry

        return json.loads(builder.cache.get(key) or builder.aside(run))

    def _examine(self, name: str) -> object:
        """Return the functions that a kernel calls, and its uses of images."""
        preload(f"{_LANG}.image_uses")
        from .._lang.opencl_c import image_uses, tree

        dialect = Dialect(self.options, self._parsed.driver_macros + software_images.CONSTANTS)
        unit = tree.parse_leniently(self._splitter.text([name]), dialect)
        return sorted(tree.reached(unit, name)), image_uses.find(unit, name)

    def _cut(self, names: Sequence[str] | None, verbatim: bool = False) -> str:
        if names is None or self._parsed.stateful:
            text, names = self._parsed.text, list(self.kernels())
        else:
            text = self._splitter.text(names)
        if not verbatim and any(map(self._loses_negations, names)):
            preload(f"{_LANG}.negations")
            from .._lang.opencl_c import negations

            text = negations.rewrite(text, self._dialect)
        return text

    def _loses_negations(self, kernel: str) -> bool:
        has_fault = Fault.NEGATION_AT_BARRIER in self._builder.info.faults
        return has_fault and self._splitter.may_call(kernel, standard.BARRIERS)

    def _with_images(self, text: str) -> str:
        is_software = self._source.software_images
        return software_images.rewrite(text, self._parsed, self.options) if is_software else text

    def _rewrite(self, kernel: Signature, variant: Variant) -> Payload | None:
        if self._parsed.stateful:  # a second program would have variables of its own
            return None
        preload(f"{_LANG}.variants")
        from .._lang.opencl_c import variants

        name = kernel.name
        helpers = self._splitter.callers(variants.SEE_THE_ORIGIN, name) if variant.origin else ()
        text = variants.rewrite(self._cut([name]), self._dialect, kernel, variant, helpers)
        return None if text is None else self._with_images(text)

    def _check_whole(self, sought: str = "") -> None:
        """Raise the driver's error if a kernel may be missing because the source is wrong."""
        text = self._source.text.strip()
        if text.endswith((".cl", ".c", ".h", ".ocl", ".spv")) and set(text).isdisjoint("\n;{}()#"):
            raise BuildError(f"a str is source text; to compile the file, pass Path({text!r})")
        if not self._complaints or (self.kernels() and sought not in self._parsed.text):
            return
        try:
            FixedModule(self._builder, self._name, self.payload(None, verbatim=True), self.options).load("")
        except BuildError as error:
            raise self.explain((), error) from None


def _with_usual_alignment(param: Param) -> Param:
    """Return a parameter that is aligned as if no typedef had lowered that."""
    if param.dtype is None or param.dtype.kind not in "iuf":
        return param
    return param._replace(alignment=max(param.alignment, param.dtype.itemsize * room(param.lanes)))
