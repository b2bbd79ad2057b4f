"""Compiles the core's everyday modules with mypyc, into xbackend/_compiled. Without it they run as Python.

`python hatch_build.py` does the same for a checkout, after an edit.
"""

from __future__ import annotations

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent.resolve()
TARGET = ROOT / "xbackend" / "_compiled"
COMPILED = runpy.run_path(str(ROOT / "xbackend" / "_base" / "compiled.py"))


class CompileHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if os.environ.get("XBACKEND_PURE"):
            return
        if not COMPILED["is_current"]():
            # In a process of its own, since mypyc and setuptools exit on an error.
            done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
            if done.returncode:
                reason = "\n".join((done.stdout + done.stderr).splitlines()[-10:])
                self.app.display_warning(f"xbackend was not compiled, and will be slower:\n{reason}")
                return
        if version != "editable":
            build_data.update(pure_python=False, infer_tag=True)
            build_data["force_include"][str(TARGET)] = "xbackend/_compiled"


def compile_core() -> None:
    from mypyc.build import mypycify
    from setuptools import setup

    stamp = COMPILED["stamp"]()
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(
            ROOT / "xbackend", Path(scratch, "xbackend"), ignore=shutil.ignore_patterns("_compiled")
        )
        os.chdir(scratch)
        sources = [f"xbackend/{name}" for name in COMPILED["sources"]()]
        options = ["--config-file=", "--follow-imports=silent", "--ignore-missing-imports"]
        modules = mypycify(
            [*options, *sources], opt_level="2", debug_level="0", group_name="xbackend._compiled.core"
        )
        setup(
            name="core",
            packages=[],
            ext_modules=modules,
            script_args=["-q", "build_ext", "--build-lib", "out"],
        )
        os.chdir(ROOT)
        built = Path(scratch, "out", "xbackend")
        shutil.rmtree(TARGET, ignore_errors=True)
        shutil.move(built / "_compiled", TARGET)
        shutil.copytree(built, TARGET, dirs_exist_ok=True)
    (TARGET / COMPILED["STAMP"]).write_text(stamp)


if __name__ == "__main__":
    compile_core()
