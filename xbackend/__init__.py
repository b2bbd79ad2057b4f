"""One kernel, event and buffer interface over every installed backend."""

from ._devices import BackendStatus, Device, backends, devices
from ._errors import *

__version__ = "0.1.0"
