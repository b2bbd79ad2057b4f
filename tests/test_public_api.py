"""Programs keep working: `public_api.txt` may gain lines, and a line may gain only optional keywords."""

import enum
import inspect
import re
from pathlib import Path

import xbackend as xb
from xbackend import plugin, testing

ROOT = Path(__file__).parents[1]
PRIVATE_BASES = "xbackend.plugin._", "xbackend._api.fold"


def signature(function):
    found = inspect.signature(function)
    bare = [param.replace(annotation=param.empty) for param in found.parameters.values()]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def members(cls):
    if issubclass(cls, enum.Enum):
        yield from (f".{member.name} = {member.value!r}" for member in cls)
    elif issubclass(cls, tuple):
        yield from (f".{field} [{i}]" for i, field in enumerate(cls._fields))
    else:
        inherited = [base for base in cls.__bases__ if base.__module__.startswith(PRIVATE_BASES)]
        for name, member in (item for owner in (cls, *inherited) for item in vars(owner).items()):
            if not name.startswith("_") or name in ("__call__", "__getitem__", "__await__", "__enter__"):
                abstract = " abstract" * (name in getattr(cls, "__abstractmethods__", ()))
                yield f".{name}{signature(member) if inspect.isfunction(member) else ''}{abstract}"
        yield from (f" is a {base.__name__}" for base in cls.__bases__ if issubclass(base, Exception))


def surface():
    for module in (xb, plugin, testing):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path + (signature(value) if inspect.isfunction(value) else "")
            if (
                inspect.isclass(value)
                and value.__module__.startswith("xbackend")
                and name != "ForwardingSession"
            ):
                yield from (path + member for member in members(value))


def test_the_surface_is_pinned():
    assert sorted(surface()) == (ROOT / "tests/public_api.txt").read_text().splitlines()


def test_the_reference_covers_it():
    words = set(
        re.findall(r"\w+", (ROOT / "docs/api.md").read_text() + (ROOT / "docs/kernels.md").read_text())
    )
    names = {
        re.match(r"[\w.]+", line)[0].split(".")[-1]
        for line in surface()
        if not re.match(r"xbackend\.(plugin|testing)\.", line)
    }
    assert {name for name in names if not name.startswith("_")} <= words
    assert all(
        f"`{capability}`" in (ROOT / "docs/plugins.md").read_text() for capability in plugin.Capability
    )


def test_the_core_names_no_binding_or_driver():
    imports = re.compile(r"^\s*(?:import|from) (?:pyopencl|dpctl|xbackend_opencl|xbackend_sycl)", re.M)
    names = re.compile(r"""["'](?:opencl|sycl|intel|pocl|nvidia)["':]""")
    for path in [*ROOT.glob("xbackend/**/*.py"), *ROOT.glob("conformance/**/*.py")]:
        if path.is_relative_to(ROOT / "conformance") and {"opencl", "sycl"} & {*path.relative_to(ROOT).parts}:
            continue
        assert not imports.search(text := path.read_text()), path
        assert not names.search(text), path
