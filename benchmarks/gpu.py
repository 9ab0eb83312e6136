"""Check and time everything that runs on a GPU, within ten minutes.

Usage: python benchmarks/gpu.py --data PATH --outdir DIR [--only SECTION ...]

Each section has a process of its own, so that one fault hides no other. All check and compile at
once, and are then timed one by one. Compiled code is cached, so one that ran out of time gets
further with `--only`.
"""

import argparse
import copy
import functools
import itertools
import math
import multiprocessing
import os
import shutil
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import median_seconds
from torch import Tensor

import qiren
from qiren.dnnlib.data.datasets import load_dataset
from qiren.dnnlib.data.formats import open_pictures
from qiren.dnnlib.data.reader import PictureReader
from qiren.dnnlib.processes import keep_freed_memory
from qiren.quantum.simulators.gpu import MAX_QUBITS
from qiren.torch_utils.devices import choose_device, full_precision, using_threads
from qiren.training.gan.checkpoint import read_latest
from qiren.training.gan.execution import Execution
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.reals import Reals
from qiren.training.gan.step import Gan
from qiren.training.soap import STEPS_PER_REFRESH

CPU = torch.device("cpu")
EVERYTHING_ON = {"gamma": 1.0, "pl_weight": 2.0, "mixing": 0.9, "mirror": True, "aug": "ada"}
LARGE = {"resolution": 128}
TIMED_SECONDS = 2.0
FIT_STEPS = 40
TRAINING_MINUTES = 0.75
SECONDS_FOR_TIMING = 150
# Relative to the length of what is compared.
TOLERANCES = {"fp32": 0.01, "bf16": 0.15}
LOSS_TOLERANCES = {"fp32": 0.001, "bf16": 0.02}

# A section's untimed half returns its timed half. Failed checks are listed in `failures`.
Timed = Callable[[], None] | None
Outcome = dict[str, list[Tensor]]
failures: list[str] = []


@dataclass(frozen=True)
class Bench:
    data: Path
    outdir: Path
    device: torch.device
    batch: int | None

    def build(self, preset: str, device: torch.device, precision: str, **flags: Any) -> Gan:
        flags |= {"batch": self.batch} if self.batch else {}
        dtype = Execution.choose(device, precision, compile=False).dtype
        gan = Gan(resolve(PRESETS[preset], flags), device, dtype=dtype)
        gan.augmenter.strength.fill_(0.5)
        return gan

    def reals(self, gan: Gan) -> Reals:
        with open_pictures(self.data) as source:
            dataset = load_dataset(PictureReader(source, False), gan.settings.generator.resolution)
        return Reals(dataset.pixels, gan)

    def train(self, run: Path, *flags: str) -> None:
        flags += (f"--batch={self.batch}",) if self.batch else ()
        place = f"--data={self.data}", f"--outdir={run}", f"--device={self.device}"
        qiren.main(["train", *place, *flags])

    def wait(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)

    @contextmanager
    def forbidding_waits(self) -> Iterator[None]:
        """Within this, an operation that makes the host wait for the GPU is an error."""
        forbid = torch.cuda.set_sync_debug_mode if self.device.type == "cuda" else lambda _: None
        forbid("error")
        try:
            yield
        finally:
            forbid("default")

    @property
    def precision(self) -> str:
        return Execution.choose(self.device, None, compile=False).precision


def check(what: str, error: float, tolerance: float) -> None:
    print(f"{what}: {error:.2g}, {'within' if error <= tolerance else 'NOT within'} {tolerance:g}")
    if not error <= tolerance:
        failures.append(what)


def joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([x.detach().cpu().flatten() for x in tensors])


def distance(found: list[Tensor], expected: list[Tensor]) -> float:
    return float((joined(found) - joined(expected)).norm() / joined(expected).norm())


def outcome(gan: Gan, reals: Reals, steps: int) -> Outcome:
    """The terms of the loss, and the gradients: without momentum, Adam's mean is the last one."""
    stats = [pair for _ in range(steps) for pair in gan.step(**reals.next_batch()).items()]
    found: Outcome = defaultdict(list)
    for name, value in stats:
        if name.endswith(("loss", "penalty")):
            found["losses" if name.endswith("loss") else name].append(value)
    for name, x in gan.state().items():
        if name.endswith((".exp_avg", ".exp_avg_sq")):
            part = "front end" if ".frontend." in name else name.split(".")[1]
            # The squares remember earlier steps, and so the lazy regularisers.
            found[f"{part}'s gradients"].append(x.sqrt() if name.endswith("sq") else x.clone())
    return found


def compare(what: str, found: Outcome, expected: Outcome, precision: str) -> None:
    for name, tensors in expected.items():
        tolerance = (LOSS_TOLERANCES if name == "losses" else TOLERANCES)[precision]
        check(f"{what}, {name}", distance(found[name], tensors), tolerance)


def against_cpu(bench: Bench) -> Timed:
    """One step with every term of the loss, and samples."""
    for preset in PRESETS:
        # A first step of Adam is the gradient's sign, which would pass D's rounding on to G.
        build = functools.partial(bench.build, preset, dlr=0.0, **EVERYTHING_ON)
        on_cpu = build(CPU, "fp32")
        expected = outcome(on_cpu, bench.reals(on_cpu), 1)
        for precision in TOLERANCES:
            gan = build(bench.device, precision)
            with full_precision():
                found = outcome(gan, bench.reals(gan), 1)
            compare(f"{preset} in {precision} against the CPU", found, expected, precision)
        copies = on_cpu.ema, copy.deepcopy(on_cpu.ema).to(bench.device)
        ours, theirs = (qiren.Generator(x).generate(range(64)).astype(int) for x in copies)
        check(f"{preset} against the CPU, levels of samples", np.abs(ours - theirs).max(), 1)
    return None


def pictures(bench: Bench) -> Timed:
    """The built-in generator's windows, interpolations and projection."""
    on_cpu, generator = qiren.load(device="cpu"), qiren.load(device=bench.device)
    found = generator.project(on_cpu.generate(0), finetune=True)
    check("projection, relative error of the pixels", 10 ** (-found.psnr / 20), 10 ** (-35 / 20))
    for space in ("params", "w", "z"):
        route = {"size": 48, "window": (-1, -0.5, 0.5, 0.5), "space": space, "compare": True}
        ours, theirs = (x.interpolate([1, found], **route).astype(int) for x in (on_cpu, generator))
        check(f"levels of an interpolation in {space}", np.abs(ours - theirs).max(), 1)
    return None


def resume(bench: Bench) -> Timed:
    """Without augmentation, whose gradient a GPU sums in no fixed order."""
    torch.backends.cudnn.deterministic = True
    states = []
    for name, lengths in {"unbroken": [6.4], "continued": [3.2, 6.4]}.items():
        for kimg in lengths:
            bench.train(bench.outdir / name, "--preset=quick", "--aug=noaug", f"--kimg={kimg}")
        checkpoint = read_latest(bench.outdir / name)
        assert checkpoint is not None
        states.append(checkpoint.state)
    differing = sum(not torch.equal(x, states[1][name]) for name, x in states[0].items())
    check("Tensors that differ between a continued run and an unbroken one", differing, 0)
    return None


def train(bench: Bench) -> Timed:
    """With the defaults, as a new user would."""

    def run() -> None:
        bench.train(bench.outdir / "run", f"--minutes={TRAINING_MINUTES}")
        shutil.copy(max(bench.outdir.glob("run/fakes*.png")), bench.outdir / "samples.png")
        print(f"Look at {bench.outdir / 'samples.png'}")

    return run


def time_steps(what: str, bench: Bench, gan: Gan) -> None:
    """Over whole cycles of the lazy regularisers and SOAP, with the fetching of pictures."""
    reals = bench.reals(gan)

    def cycle() -> None:
        for _ in range(math.lcm(gan.settings.r1_interval, STEPS_PER_REFRESH)):
            gan.step(**reals.next_batch())

    cycle()
    bench.wait()
    start, first = time.perf_counter(), gan.images_seen
    with bench.forbidding_waits():
        while time.perf_counter() - start < TIMED_SECONDS:
            cycle()
    bench.wait()
    rate = (gan.images_seen - first) / (time.perf_counter() - start)
    print(f"{what}, {bench.precision}: {rate:,.0f} images/s")


def eager(bench: Bench) -> Timed:
    def run() -> None:
        keep_freed_memory()
        torch.backends.cudnn.benchmark = True
        for preset in PRESETS:
            time_steps(
                f"{preset}, eager", bench, bench.build(preset, bench.device, bench.precision)
            )

    return run


def graphed(preset: str, bench: Bench, compile: bool = False, **flags: Any) -> Timed:
    """Rates are so small that the two runs stay comparable, and yet the weights move."""
    outcomes, rates = [], {"glr": 1e-5, "dlr": 1e-5} | ({"ulr": 1e-5} if flags == LARGE else {})
    torch.backends.cudnn.benchmark = True
    for prepared in (False, True):
        gan = bench.build(preset, bench.device, bench.precision, **rates, **flags)
        if prepared:
            Execution(precision=bench.precision, compile=compile).prepare(gan)
        reals, networks = bench.reals(gan), (gan.generator, gan.ema, gan.discriminator)
        before = [joined(list(network.parameters())) for network in networks]
        found = outcome(gan, reals, gan.settings.r1_interval + 1)
        for name, network, old in zip(("G", "the average", "D"), networks, before, strict=True):
            found[f"movement of {name}"] = [(joined(list(network.parameters())) - old).norm()]
        outcomes.append(found)
    kind = " at 128 px" if flags == LARGE else " with every term" * bool(flags)
    what = f"{preset}{kind}, {'compiled' if compile else 'captured'}"
    compare(f"{what} against eager", outcomes[1], outcomes[0], bench.precision)
    if bench.device.type == "cuda":
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            gan.step(**reals.next_batch())
        launches = [event.name for event in profile.events()].count("cudaGraphLaunch")
        check(f"{what}, steps that are not one graph", abs(launches - 1), 0)
    return functools.partial(time_steps, what, bench, gan)


def fallback(bench: Bench) -> Timed:
    """A step that reads a value cannot be captured, and must then train as if nobody had tried."""
    outcomes = []
    for prepared in (False, True):
        gan = bench.build("quick", bench.device, bench.precision, glr=1e-5, dlr=1e-5)
        if prepared:
            gan.loss.after_step = lambda stats: stats["real_sign"].item()
            Execution(precision=bench.precision, compile=False).prepare(gan)
        outcomes.append(outcome(gan, bench.reals(gan), 3))
    compare("After a failed capture, against eager", outcomes[1], outcomes[0], bench.precision)
    return None


def kernel(bench: Bench) -> Timed:
    """Values and gradients of circuits of each size that the GPU's kernel takes."""
    for qubits in range(1, MAX_QUBITS + 1):
        on_cpu = qiren.ReuploadingCircuit(qubits, entangler=("cz", "cnot")[qubits % 2])
        layer, angles = copy.deepcopy(on_cpu).to(bench.device), torch.randn(300, qubits)
        layer.backend = "native"
        found, expected = (both_ways(x, angles.to(x.weights)) for x in (layer, on_cpu))
        check(f"Circuit of {qubits} qubits against the CPU", distance(found, expected), 1e-4)
    return None


def both_ways(layer: qiren.ReuploadingCircuit, angles: Tensor) -> list[Tensor]:
    values = layer(angles.requires_grad_())
    return [values, *torch.autograd.grad(values.square().sum(), (layer.weights, angles))]


def circuit(bench: Bench) -> Timed:
    """The layer of 8 qubits at 1,024 points, forward and backward."""
    angles = torch.randn(1024, 8, device=bench.device)
    layers = {x: qiren.ReuploadingCircuit(8, backend=x).to(bench.device) for x in ("auto", "torch")}
    jobs = {f"backend {x}": functools.partial(both_ways, layers[x], angles) for x in layers}
    for job in jobs.values():
        job()
    if bench.device.type == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            jobs["backend auto"]()
        jobs["backend auto, captured"] = graph.replay

    def run() -> None:
        waiting = {way: lambda job=job: (job(), bench.wait()) for way, job in jobs.items()}
        for way, seconds in median_seconds(waiting).items():
            print(f"Circuit, {way}: {1000 * seconds:.2f} ms")

    return run


def fits(bench: Bench) -> Timed:
    """A step of a fit on each device, for a small and a large batch."""

    def seconds(model: str, batch: int, device: torch.device, steps: int) -> float:
        start = time.perf_counter()
        qiren.fit("camera", model=model, size=128, batch=batch, steps=steps, device=str(device))
        return time.perf_counter() - start

    def milliseconds(model: str, batch: int, device: torch.device) -> float:
        long, short = (seconds(model, batch, device, x) for x in (2 + FIT_STEPS, 2))
        return 1000 * (long - short) / FIT_STEPS

    cases, devices = list(itertools.product(("qiren", "siren"), (1024, 8192))), (CPU, bench.device)
    for case, device in itertools.product(cases, devices):
        seconds(*case, device, 2)  # The kernels are built here.

    def run() -> None:
        for model, batch in cases:
            with using_threads(min(torch.get_num_threads(), 4)):
                cpu, gpu = (milliseconds(model, batch, device) for device in devices)
            print(f"Fit of {model} at {batch} points: {cpu:.1f} ms on the CPU, {gpu:.1f} here")

    return run


SECTIONS: dict[str, Callable[[Bench], Timed]] = {
    "against-cpu": against_cpu,
    "pictures": pictures,
    "resume": resume,
    "kernel": kernel,
    "eager": eager,
    **{preset: functools.partial(graphed, preset) for preset in PRESETS},
    "large": functools.partial(graphed, "quality", **LARGE),
    "every-term": functools.partial(graphed, "quick", **EVERYTHING_ON),
    **{f"{x}-compiled": functools.partial(graphed, x, compile=True) for x in PRESETS},
    "fallback": fallback,
    "circuit": circuit,
    "fits": fits,
    "train": train,
}


def run_section(name: str, bench: Bench, parent: Connection, sections: int) -> None:
    sys.stdout.reconfigure(line_buffering=True)  # It may be ended at any moment.
    os.setpgid(0, 0)  # So that its compilers end with it.
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // sections, 1))
    torch.manual_seed(0)
    if timed := SECTIONS[name](bench):
        parent.send("ready")
        parent.recv()
        torch.set_num_threads(threads)
        timed()
    sys.exit(bool(failures))


def run_sections(names: list[str], bench: Bench, deadline: float) -> dict[str, str]:
    context = multiprocessing.get_context("spawn")
    started, results = {}, dict.fromkeys(names, "out of time")

    def end(name: str) -> None:
        process, _ = started.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()

    try:
        for name in names:
            ours, theirs = context.Pipe()
            process = context.Process(target=run_section, args=(name, bench, theirs, len(names)))
            process.start()
            theirs.close()
            started[name] = process, ours
        for name, (process, pipe) in list(started.items()):
            if not wait([pipe, process.sentinel], deadline - SECONDS_FOR_TIMING - time.monotonic()):
                end(name)
        for name, (process, pipe) in list(started.items()):
            with suppress(ConnectionError):  # It has failed, or has nothing to time.
                pipe.send("go")
            process.join(deadline - time.monotonic())
            if process.exitcode is None:
                break
            results[name] = "FAILED" if process.exitcode else "passed"
    finally:
        for name in list(started):
            end(name)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="pictures to train on")
    parser.add_argument("--outdir", type=Path, required=True, help="a new folder")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--minutes", type=float, default=9.5, help="the limit for all sections")
    parser.add_argument("--device", default="cuda", help="cpu rehearses the script")
    parser.add_argument("--batch", type=int, help="in the place of each preset's")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    try:
        device = choose_device(arguments.device)
        arguments.data.stat()
        arguments.outdir.mkdir(parents=True)
    except (qiren.UserError, OSError) as error:
        parser.error(str(error))
    bench = Bench(arguments.data, arguments.outdir, device, arguments.batch)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU, not a GPU"
    print(f"PyTorch {torch.__version__} on {name}", flush=True)

    results = run_sections(list(dict.fromkeys(arguments.only)), bench, deadline)
    print("", *(f"{section}: {result}" for section, result in results.items()), sep="\n")
    sys.exit(set(results.values()) != {"passed"})


if __name__ == "__main__":
    main()
