"""How soon kernels are ready, beside the raw binding.

    python benchmarks/builds.py [SELECTOR ...] [--rounds N] [--cases first,first-again,all,many,cached]

Each sample is a new process with sources that no cache has seen, and the two sides take turns. The clock
starts once the device is open, so it counts loading libclang and the driver's compiler, and starting workers.
"""

import argparse
import compileall
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import xbackend as xb

SIZE = 64
X = np.linspace(0, 1, SIZE, dtype="f4")


def gain(seed: int, kernel: int, step: int) -> float:
    return round(0.25 + random.Random(f"{seed} {kernel} {step}").random() / 2, 6)


def source(seed: int, kernels: int, steps: int = 8) -> str:
    """Kernels with `steps` lines of trigonometry each, and a helper in common."""
    text = "float damp(float v) { return exp(-fabs(v)); }\n"
    for k in range(kernels):
        lines = "".join(
            f"    v = sin(v * {gain(seed, k, j)}f) + cos(v + {j}) * damp(v) / 4;\n" for j in range(steps)
        )
        text += f"kernel void k{k}(global const float *x, global float *y) {{\n"
        text += f"    float v = x[get_global_id(0)];\n{lines}    y[get_global_id(0)] = v;\n}}\n"
    return text


def check(result: np.ndarray, seed: int, kernel: int, steps: int = 8) -> None:
    v = X.astype("f8")
    for j in range(steps):
        v = np.sin(v * gain(seed, kernel, j)) + np.cos(v + j) * np.exp(-abs(v)) / 4
    np.testing.assert_allclose(result, v, atol=1e-4)


class Ours:
    def __init__(self, selector: str) -> None:
        self.ctx = xb.open(selector)
        self.x, self.y = self.ctx.to_device(X), self.ctx.empty(SIZE, "f4")
        self.x.get()

    def program(self, text: str) -> Any:
        return self.ctx.program(text)

    def build(self, texts: list[str]) -> list[Any]:
        programs = [self.ctx.program(text) for text in texts]
        xb.wait_all([program.build() for program in programs])
        return programs

    def run(self, program: Any, name: str) -> np.ndarray:
        program[name](self.x, self.y, global_size=SIZE)
        return self.y.get()


class Raw:
    """A binding builds whole programs, one after another."""

    program: Callable[[str], Any]

    def build(self, texts: list[str]) -> list[Any]:
        return [self.program(text) for text in texts]


class PyOpenCL(Raw):
    def __init__(self, device: xb.Device) -> None:
        import pyopencl as cl

        warnings.simplefilter("ignore", cl.CompilerWarning)
        native = next(d for p in cl.get_platforms() for d in p.get_devices() if d.name.strip() == device.name)
        self.cl, self.context = cl, cl.Context([native])
        self.queue = cl.CommandQueue(self.context)
        self.x, self.y = (cl.Buffer(self.context, cl.mem_flags.READ_WRITE, X.nbytes) for _ in range(2))
        cl.enqueue_copy(self.queue, self.x, X)

    def program(self, text: str) -> Any:
        return self.cl.Program(self.context, text).build(cache_dir=False)

    def run(self, program: Any, name: str) -> np.ndarray:
        self.cl.Kernel(program, name)(self.queue, (SIZE,), None, self.x, self.y)
        result = np.empty_like(X)
        self.cl.enqueue_copy(self.queue, result, self.y)
        return result


class Dpctl(Raw):
    def __init__(self, device: xb.Device) -> None:
        import dpctl.memory
        import dpctl.program

        native = next(d for d in dpctl.get_devices() if d.name.strip() == device.name)
        self.dpctl, self.queue = dpctl, dpctl.SyclQueue(native, property="in_order")
        self.x, self.y = (dpctl.memory.MemoryUSMDevice(X.nbytes, queue=self.queue) for _ in range(2))
        self.x.copy_from_host(X.view("u1"))

    def program(self, text: str) -> Any:
        return self.dpctl.program.create_program_from_source(self.queue, text)

    def run(self, program: Any, name: str) -> np.ndarray:
        self.queue.submit(program.get_sycl_kernel(name), [self.x, self.y], [SIZE])
        return self.y.copy_to_host().view("f4")


def first(side: Any, seed: int) -> float:
    text = source(seed, 40)
    start = time.perf_counter()
    result = side.run(side.program(text), "k17")
    seconds = time.perf_counter() - start
    check(result, seed, 17)
    return seconds


def first_again(side: Any, seed: int) -> float:
    side.run(side.program(source(seed + 1, 1)), "k0")
    return first(side, seed)


def built(side: Any, seed: int, programs: int, kernels: int, steps: int = 8) -> float:
    texts = [source(seed + i, kernels, steps) for i in range(programs)]
    start = time.perf_counter()
    done = side.build(texts)
    seconds = time.perf_counter() - start
    for i, program in enumerate(done):
        check(side.run(program, f"k{i}"), seed + i, i, steps)
    return seconds


class Case(NamedTuple):
    title: str
    measure: Callable[[Any, int], float]
    baseline: str = "raw"


CASES = {
    "first": Case("first result from 1 kernel of 40, new process", first),
    "first-again": Case("the same, after some other kernel has run", first_again),
    "all": Case("40 kernels through build()", lambda side, seed: built(side, seed, 1, 40)),
    "many": Case("16 programs of 30 short kernels", lambda side, seed: built(side, seed, 16, 30, steps=1)),
    "cached": Case(
        "40 kernels in a second process, against cold", lambda side, seed: built(side, seed, 1, 40), "ours"
    ),
}


def sample(selector: str, case: str, side: str, seed: int, cache: str) -> float:
    command = [sys.executable, __file__, selector, "--sample", json.dumps([case, side, seed])]
    env = os.environ | {"XBACKEND_CACHE_DIR": cache}
    return float(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True, timeout=600).stdout)


def compare(selector: str, name: str, rounds: int) -> None:
    case, pairs = CASES[name], []
    for _ in range(rounds):
        seed = random.getrandbits(48)
        with tempfile.TemporaryDirectory() as cache:
            baseline = sample(selector, name, case.baseline, seed, cache)
            pairs.append(
                (baseline, sample(selector, name, "ours", seed + 100 * (case.baseline == "raw"), cache))
            )
    baseline, ours = map(statistics.median, zip(*pairs, strict=True))
    ratios = sorted(a / b for a, b in pairs)
    spread = f"{statistics.median(ratios):5.2f}x sooner ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    print(f"  {case.title:46} {baseline:7.3f} s -> {ours:7.3f} s  {spread}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "selectors", nargs="*", metavar="SELECTOR", help="default: XBACKEND, else every device"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--sample", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    devices = [device for selector in arguments.selectors or [None] for device in xb.devices(selector)]
    if arguments.sample:
        (case, side, seed), device = arguments.sample, devices[0]
        raw = {"opencl": PyOpenCL, "sycl": Dpctl}[device.backend]
        print(CASES[case].measure(Ours(device.selector) if side == "ours" else raw(device), seed))
        return
    if unknown := set(arguments.cases.split(",")) - CASES.keys():
        parser.error(f"unknown cases: {', '.join(unknown)}")
    # As installing does. Else, under PYTHONDONTWRITEBYTECODE, every sample would time Python's compiler too.
    compileall.compile_dir(xb.__path__[0], quiet=2)
    for device in devices:
        print(
            f"{device.selector}: {device.name}, driver {device.driver_version}, {os.cpu_count()} host cores"
        )
        for name in arguments.cases.split(","):
            if name != "cached" or "binaries" in device.capabilities or "opencl_c" not in device.capabilities:
                compare(device.selector, name, arguments.rounds)


if __name__ == "__main__":
    main()
