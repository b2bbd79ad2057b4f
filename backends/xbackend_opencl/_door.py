"""The former name of `_calls`, until the checks import that."""

import sys

from . import _calls

vars(_calls)["Door"] = _calls.OpenCL
sys.modules[__name__] = _calls
