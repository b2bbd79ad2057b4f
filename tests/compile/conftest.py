import threading

import pytest

import xbackend as xb


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """Each test starts with an empty cache."""
    monkeypatch.setenv("XBACKEND_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("XBACKEND_CACHE_SIZE", raising=False)
    monkeypatch.delenv("XBACKEND_BUILD_WORKERS", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def opencl(devices_under_test):
    """The selector of one device, for what does not depend on the driver. Intel's has binaries."""
    return next(
        (each for each in devices_under_test if each.startswith("opencl")), "opencl:intel,opencl:pocl"
    )


@pytest.fixture
def one(opencl, open_context):
    return open_context(opencl, "one")


@pytest.fixture(params=["cpu", "gpu"])
def laid_out(request, opencl, open_context, monkeypatch):
    """A context that shares out the work as for each kind of device."""
    context, described = open_context(opencl, request.param), xb.Context.device
    monkeypatch.setattr(
        xb.Context, "device", property(lambda c: described.fget(c)._replace(kind=request.param))
    )
    return context


@pytest.fixture
def needs():
    """Skips a device that lacks a capability, or that has one which is passed as `without`."""

    def check(context, capability=None, without=None):
        capabilities = context.device.capabilities
        if (capability and capability not in capabilities) or without in capabilities:
            pytest.skip(f"not for {context.device.selector}")

    return check


@pytest.fixture
def answer():
    """Runs a kernel `(global int *out, ...)` on four work-items, and returns `out` as a list."""

    def run(context, kernel, *args):
        out = context.zeros(4, "i4")
        kernel(out, *args, global_size=4)
        return out.get().tolist()

    return run


class Watch:
    """Records the sources that a context's driver is given. One with the word HOLD waits for `gate`."""

    def __init__(self, context, monkeypatch):
        self.sources, self.held, self.gate = [], threading.Event(), threading.Event()
        session = context._compiler._builder.session
        real = session.build

        def build(source, options):
            self.sources.append(source)
            if "HOLD" in source:
                self.held.set()
                assert self.gate.wait(60)
            return real(source, options)

        monkeypatch.setattr(session, "build", build)


@pytest.fixture
def watch(monkeypatch):
    made = []
    yield lambda context: made.append(Watch(context, monkeypatch)) or made[-1]
    for each in made:
        each.gate.set()
