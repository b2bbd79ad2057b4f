"""What a suite that tests plugins needs beside the public classes. See docs/plugins.md."""

from ._base.text import one_line, printable
from ._devices.listing import resolve as resolve_device
from ._devices.selector import parse as parse_selector

__all__ = ["one_line", "parse_selector", "printable", "resolve_device"]
