"""What a suite that tests plugins needs beside the public classes. See docs/plugins.md."""

from ._base.text import one_line, printable
from ._build.translation import build_source
from ._devices.listing import resolve as resolve_device
from ._devices.selector import parse as parse_selector

__all__ = ["build_source", "one_line", "parse_selector", "printable", "resolve_device"]
