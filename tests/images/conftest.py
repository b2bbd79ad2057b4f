import pytest

import xbackend as xb


@pytest.fixture
def software(selector, monkeypatch):
    """The device, with its images in buffers whatever the driver offers."""
    with monkeypatch.context() as patch:
        patch.setenv("XBACKEND_IMAGES", "software")
        context = xb.open(selector)
    with context:
        yield context
