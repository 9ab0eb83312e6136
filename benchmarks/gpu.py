"""Check and time everything that runs on a GPU, within ten minutes.

Usage: python benchmarks/gpu.py --data PATH --outdir DIR [--only SECTION ...]

Each section has a process of its own, so that one fault hides no other. One that does not fit in
the time is reported as such; compiled code is cached, so `--only` with it then goes further.
"""

import argparse
import copy
import functools
import multiprocessing
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import median_seconds
from torch import Tensor

import qiren
from qiren.dnnlib.datasets import load_dataset
from qiren.dnnlib.picture_reader import PictureReader
from qiren.dnnlib.picture_sources import open_pictures
from qiren.torch_utils.devices import choose_device, full_precision
from qiren.training.checkpoint import checkpoints_in, read_latest
from qiren.training.execution import Execution
from qiren.training.gan import Gan
from qiren.training.presets import PRESETS, resolve
from qiren.training.reals import Reals

CPU = torch.device("cpu")
EVERYTHING_ON = {"gamma": 1.0, "pl_weight": 2.0, "mixing": 0.9, "mirror": True, "aug": "ada"}
TIMED_SECONDS = 4.0
TRAINING_MINUTES = 0.75
# Of all gradients of a network, relative to their length.
TOLERANCES = {"fp32": 0.01, "bf16": 0.15}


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


def check(what: str, error: float, tolerance: float) -> bool:
    print(f"{what}: {error:.2g}, {'within' if error <= tolerance else 'NOT within'} {tolerance:g}")
    return error <= tolerance


def distance(found: list[Tensor], expected: list[Tensor]) -> float:
    ours, theirs = (torch.cat([x.cpu().flatten() for x in side]) for side in (found, expected))
    return float((ours - theirs).norm() / theirs.norm())


def outcome(bench: Bench, gan: Gan, steps: int) -> dict[str, list[Tensor]]:
    """The losses, and the last gradients: without momentum, they are Adam's means."""
    reals = bench.reals(gan)
    stats = [gan.step(reals.next_batch()) for _ in range(steps)]
    means = {name: x for name, x in gan.state().items() if name.endswith("exp_avg")}
    return {
        "losses": [x for step in stats for name, x in step.items() if name.endswith("loss")],
        "G's gradients": [x for name, x in means.items() if "generator" in name],
        "D's gradients": [x for name, x in means.items() if "discriminator" in name],
    }


def compare(
    what: str, found: dict[str, list[Tensor]], expected: dict[str, list[Tensor]], tolerance: float
) -> list[bool]:
    return [check(f"{what}, {n}", distance(found[n], x), tolerance) for n, x in expected.items()]


def against_cpu(bench: Bench) -> list[bool]:
    """One step with every term of the loss, and samples."""
    passed = []
    for preset in PRESETS:
        # A first step of Adam is the gradient's sign, which would pass D's rounding on to G.
        build = functools.partial(bench.build, preset, dlr=0.0, **EVERYTHING_ON)
        expected = outcome(bench, on_cpu := build(CPU, "fp32"), 1)
        for precision, tolerance in TOLERANCES.items():
            with full_precision():
                found = outcome(bench, build(bench.device, precision), 1)
            passed += compare(f"{preset} in {precision}", found, expected, tolerance)
        copies = on_cpu.average, copy.deepcopy(on_cpu.average).to(bench.device)
        ours, theirs = (qiren.Generator(x).generate(range(64)).astype(int) for x in copies)
        passed.append(check(f"{preset}, levels of samples", np.abs(ours - theirs).max(), 1))
    return passed


def resume(bench: Bench) -> list[bool]:
    """A GPU sums in no fixed order, so the yardstick is the gap between two unbroken runs."""
    states = []
    for name, lengths in {"unbroken": [0.512], "again": [0.512], "broken": [0.256, 0.512]}.items():
        for kimg in lengths:
            bench.train(bench.outdir / "resume" / name, "--preset=quick", f"--kimg={kimg}")
        checkpoint = read_latest(bench.outdir / "resume" / name, print)
        assert checkpoint is not None
        states.append([x for key, x in checkpoint.state.items() if key.startswith("average")])
    shutil.rmtree(bench.outdir / "resume")

    gan = Gan(checkpoint.plan.settings, bench.device)
    checkpoint.restore(gan)
    changed = sum(not torch.equal(x.cpu(), checkpoint.state[n]) for n, x in gan.state().items())
    gap, yardstick = distance(states[2], states[0]), distance(states[1], states[0])
    return [
        check("Tensors changed by restoring", changed, 0),
        check("A continued run against an unbroken one", gap, 3 * yardstick),
    ]


def train(bench: Bench) -> list[bool]:
    """With the defaults, as a new user would."""
    run = bench.outdir / "run"
    bench.train(run, f"--minutes={TRAINING_MINUTES}")
    shutil.copy(max(run.glob("fakes*.png")), bench.outdir / "samples.png")
    print(f"Look at {bench.outdir / 'samples.png'}")
    return [max(checkpoints_in(run)) > 0]


def images_per_second(bench: Bench, gan: Gan) -> float:
    """Over whole cycles of the lazy regularisers, with the fetching of pictures."""
    reals, length = bench.reals(gan), gan.settings.r1_interval

    def cycle() -> None:
        for _ in range(length):
            gan.step(reals.next_batch())

    cycle()
    cycle()  # A graph is captured at its second call.
    bench.wait()
    start, first = time.perf_counter(), gan.images_seen
    with bench.forbidding_waits():
        while time.perf_counter() - start < TIMED_SECONDS:
            cycle()
    bench.wait()
    return (gan.images_seen - first) / (time.perf_counter() - start)


def speed(preset: str, bench: Bench) -> list[bool]:
    """Eager against compiled. Learning rates are 0, so that the two stay comparable."""
    outcomes = []
    for compiled in (False, True):
        gan = bench.build(preset, bench.device, bench.precision, glr=0.0, dlr=0.0)
        start = time.perf_counter()
        Execution(precision=bench.precision, compile=compiled).prepare(gan)
        way = f"compiled in {time.perf_counter() - start:.0f} s" if compiled else "eager"
        outcomes.append(copy.deepcopy(outcome(bench, gan, steps=4)))
        line = f"{preset}, {bench.precision}, {way}: {images_per_second(bench, gan):,.0f} images/s"
        if bench.device.type == "cuda":
            line += f", {torch.cuda.max_memory_reserved(bench.device) / 1e9:.1f} GB so far"
        print(line)
    skipped = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    return [
        *compare("Compiled against eager", *outcomes, TOLERANCES[bench.precision]),
        check("Graphs that were not captured", skipped, 0),
    ]


def circuit(bench: Bench) -> list[bool]:
    """The layer of 8 qubits at 1,024 points, forward and backward."""
    on_cpu = qiren.ReuploadingCircuit(8)
    layer, angles = copy.deepcopy(on_cpu).to(bench.device), torch.randn(1024, 8)

    def both_ways(function: Callable[[Tensor], Tensor], weights: Tensor, x: Tensor) -> list[Tensor]:
        values = function(x)
        gradients = torch.autograd.grad(values.square().sum(), (weights, x))
        bench.wait()
        return [values.detach(), *gradients]

    expected = both_ways(on_cpu, on_cpu.weights, angles.requires_grad_())
    moved, passed = angles.detach().to(bench.device).requires_grad_(), []
    for way, function in {"eager": layer, "compiled": torch.compile(layer)}.items():
        job = functools.partial(both_ways, function, layer.weights, moved)
        passed.append(check(f"Circuit, {way}, against the CPU", distance(job(), expected), 1e-4))
        print(f"Circuit, {way}: {1000 * median_seconds({way: job})[way]:.2f} ms")
    return passed


SECTIONS: dict[str, Callable[[Bench], list[bool]]] = {
    "against-cpu": against_cpu,
    "resume": resume,
    "train": train,
    **{preset: functools.partial(speed, preset) for preset in PRESETS},
    "circuit": circuit,
}


def run_section(name: str, bench: Bench) -> None:
    sys.stdout.reconfigure(line_buffering=True)  # It may be ended at any moment.
    torch.manual_seed(0)
    sys.exit(not all(SECTIONS[name](bench)))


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
    print(f"PyTorch {torch.__version__} on {name}")

    results = dict.fromkeys(arguments.only, "out of time")
    for section in arguments.only:
        print(f"\n## {section}", flush=True)
        process = multiprocessing.get_context("spawn").Process(
            target=run_section, args=(section, bench)
        )
        process.start()
        process.join(deadline - time.monotonic())
        if process.is_alive():
            process.kill()
            break
        results[section] = "FAILED" if process.exitcode else "passed"
    print("", *(f"{section}: {result}" for section, result in results.items()), sep="\n")
    sys.exit(set(results.values()) != {"passed"})


if __name__ == "__main__":
    main()
