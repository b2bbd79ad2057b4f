import pytest

pytestmark = pytest.mark.backend("opencl")


def test_the_manual(manual):
    manual("pyvkfft")
