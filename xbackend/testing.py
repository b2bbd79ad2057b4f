"""What a suite that tests plugins needs beside the public classes. See docs/plugins.md."""

from ._base.text import one_line, printable
from ._devices.listing import resolve as resolve_device

__all__ = ["one_line", "printable", "resolve_device"]
