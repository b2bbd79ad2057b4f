import pytest


@pytest.fixture
def software(selector, open_context, monkeypatch):
    """The device, with its images in buffers whatever the driver offers."""
    with monkeypatch.context() as patch:
        patch.setenv("XBACKEND_IMAGES", "software")
        return open_context(selector, "software images")
