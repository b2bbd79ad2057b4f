from pathlib import Path


def test_the_example_agrees_with_numpy(python, devices_under_test, tmp_path):
    """On the last device, which by default samples in software."""
    done = python([Path(__file__).parents[2] / "examples/tomography.py"], XBACKEND=devices_under_test[-1])
    assert "agree with numpy; mean error 0.01" in done.stdout, done.stderr
    assert (tmp_path / "tomography.png").read_bytes().startswith(b"\x89PNG")
