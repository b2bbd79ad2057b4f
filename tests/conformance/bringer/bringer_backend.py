"""A plugin that brings the checks of the module that BRING names."""

import os

from toy_backend import ToyBackend


class BringerBackend(ToyBackend):
    def conformance_checks(self):
        return [os.environ["BRING"]]
