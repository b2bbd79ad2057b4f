import pickle

import pytest

import xbackend as xb
from xbackend._devices import listing as _devices
from xbackend._devices import selector as _selector
from xbackend.plugin import DeviceInfo


def info(name, platform, version, kind, nickname=""):
    return DeviceInfo(name, name, platform, version, "1", kind, 1, 1, 1, 1, (1,), frozenset(), 1, nickname)


MACHINE = [
    info("Intel Xeon", "Portable Computing Language", "OpenCL 3.0 PoCL 3.1", "cpu", "pocl"),
    info("Xeon", "Intel(R) OpenCL", "OpenCL 3.0", "cpu", "intel"),
    info("GeForce RTX 4090", "NVIDIA CUDA", "OpenCL 3.0 CUDA", "gpu", "nvidia"),
    info("GeForce RTX 3060", "NVIDIA CUDA", "OpenCL 3.0 CUDA", "gpu", "nvidia"),
    info("Card", "Other", "OpenCL 1.2", "accelerator"),
]


@pytest.mark.parametrize(
    ("terms", "positions"),
    [
        ("", [0, 1, 2, 3, 4]),
        (":GPU", [2, 3]),
        (":gpu:1", [3]),
        (":1:gpu", []),
        (":accelerator", [4]),
        (":PoCL", [0]),
        (":intel", [1]),
        (":name=intel", [0]),
        (":xeon", [0, 1]),
        (":name=4090", [2]),
        (":4090", []),
        (": nvidia : rtx 3060 ", [3]),
        (":" + "9" * 5000, []),
    ],
)
def test_terms(terms, positions):
    (choice,) = _selector.parse("b" + terms)
    assert _selector.match(choice.terms, MACHINE) == positions


def test_each_device_has_a_selector_of_its_own():
    spelled = [_selector.spell("b", i, MACHINE) for i in range(5)]
    assert spelled == ["b:pocl", "b:intel", "b:nvidia:0", "b:nvidia:1", "b:4"]


@pytest.mark.parametrize("text", ["", "b:", ":gpu", "b,,c", "b:name="])
def test_empty_parts(text):
    with pytest.raises(xb.DeviceNotFound, match="empty part"):
        xb.open(text)


def test_the_argument_beats_the_variable(selector, monkeypatch):
    monkeypatch.setenv("XBACKEND", "nonesuch")
    with xb.open(selector.upper()) as ctx:
        assert ctx.device.selector == selector
    with pytest.raises(xb.BackendUnavailable, match=r"'nonesuch'.*opencl, sycl"):
        xb.open()


@pytest.mark.parametrize(
    ("mistake", "meant"),
    [
        ("cpu", "'alpha:cpu' or 'omega:cpu'"),
        ("GPU:1", "'alpha:GPU:1'"),
        ("pocl", "'alpha:pocl'"),
        ("geforce", "'alpha:geforce'"),
        ("4", "'alpha:4'"),
        ("gpu:7", "'alpha:gpu:7' or 'omega:gpu:7'"),
        ("alfha:gpu", "'alpha:gpu'"),
        ("gpu:Omega", "'omega:gpu'"),
        ("omega.cpu", "'omega:cpu'"),
        ("omega:gpu,pocl", "'alpha:pocl'"),
        ("nonesuch", None),
    ],
)
def test_a_selector_without_a_backend_gets_a_suggestion(monkeypatch, mistake, meant):
    monkeypatch.setattr(_devices, "_listed", {"alpha": MACHINE, "omega": MACHINE[1:2]})
    monkeypatch.setattr(_devices, "backend_names", lambda: ["alpha", "omega"])
    with pytest.raises(xb.DeviceNotFound if "," in mistake else xb.BackendUnavailable) as raised:
        xb.devices(mistake)
    assert str(raised.value).partition("Did you mean ")[2] == (f"{meant}?" if meant else "")


def test_the_name_of_a_real_driver_gets_its_selector(selector, monkeypatch):
    xb.devices()
    monkeypatch.setenv("XBACKEND", selector.partition(":")[2])
    with pytest.raises(xb.BackendUnavailable, match=f"Did you mean .*'{selector}'"):
        xb.open()


def test_fallbacks_in_order(selector):
    assert [d.selector for d in xb.devices(f"nonesuch, {selector}:7, {selector}, opencl")] == [selector]


def test_a_miss_lists_the_candidates(selector):
    with pytest.raises(xb.DeviceNotFound, match=f"(?s):nonesuch.*{selector}"):
        xb.open(f"{selector}:nonesuch")


def test_open_passes_over_a_device_that_does_not_work(selector, monkeypatch):
    (good,) = xb.devices(selector)
    broken = good._replace(kind="gpu", name="gone")
    monkeypatch.setattr(_devices, "candidates", lambda _: iter([[good, broken]]))
    with xb.open() as ctx:
        assert ctx.device == good
    monkeypatch.setattr(_devices, "candidates", lambda _: iter([[broken]]))
    with pytest.raises(xb.DeviceNotFound, match="can't be opened"):
        xb.open()


def test_local_ranks_take_turns_among_the_gpus(monkeypatch):
    monkeypatch.setitem(_devices._listed, "b", MACHINE)
    assert [xb.local_device("b", rank=r).name[-4:] for r in range(3)] == ["4090", "3060", "4090"]
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert xb.local_device("b").selector == "b:nvidia:1"
    monkeypatch.setenv("LOCAL_RANK", "first")
    with pytest.raises(xb.ArgumentError, match="LOCAL_RANK"):
        xb.local_device("b")


def test_descriptions_and_errors_pickle(ctx):
    with xb.open(pickle.loads(pickle.dumps(ctx.device))) as again:
        assert again.device == ctx.device
    failed = xb.EventFailed("outer")
    failed.__cause__ = xb.BuildError("inner", "the log")
    cause = pickle.loads(pickle.dumps(failed)).__cause__
    assert (type(cause), str(cause), cause.log) == (xb.BuildError, "inner", "the log")
    assert pickle.loads(pickle.dumps(xb.DriverError("no", -5))).code == -5


def test_live_objects_refuse_to_pickle(ctx):
    program = ctx.program("kernel void k() {}")
    for live in (
        ctx,
        ctx.queue,
        ctx.empty(1, "u1"),
        ctx.queue.marker(),
        ctx.user_event(),
        program,
        program["k"],
    ):
        with pytest.raises(TypeError, match=r"xb\.open"):
            pickle.dumps(live)
