"""Fixtures that run a downstream project's tests on every selected device."""

from __future__ import annotations

from collections.abc import Iterator

import pytest

import xbackend as xb


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("xbackend").addoption(
        "--xbackend",
        action="append",
        metavar="SELECTOR",
        help="devices for the xb_context fixture; may be repeated (default: XBACKEND, else every device)",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "xb_device" not in metafunc.fixturenames:
        return
    try:
        selectors = metafunc.config.getoption("xbackend") or [None]
        found = {device.selector: device for selector in selectors for device in xb.devices(selector)}
    except xb.Error as error:  # the tests that need a device fail, and the others still run
        metafunc.parametrize("xb_device", [error], ids=["no-device"], indirect=True, scope="session")
    else:
        metafunc.parametrize("xb_device", found.values(), ids=list(found), indirect=True, scope="session")


@pytest.fixture(scope="session")
def xb_device(request: pytest.FixtureRequest) -> xb.Device:
    """Each selected device in turn."""
    if not isinstance(request.param, xb.Device):
        pytest.fail(str(request.param), pytrace=False)
    return request.param


@pytest.fixture
def xb_context(xb_device: xb.Device) -> Iterator[xb.Context]:
    """A new context on each selected device, closed after the test."""
    with xb.open(xb_device) as context:
        yield context
