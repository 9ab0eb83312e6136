"""Time each preset's training step and sampling on the CPU, beside a large matrix product.

Usage: python benchmarks/train.py [PRESET ...] [--rounds N]   (on an idle machine)

With TorchQuantum installed, the plain step of training/reference.py is timed too, on its circuits.
Learning rates are 0, so that every timed step does the same arithmetic.
"""

import argparse
import functools
import importlib.util
import multiprocessing
import resource
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from timing import Job, median_seconds, print_table
from torch import Tensor
from torch.autograd import grad
from torch.utils.flop_counter import FlopCounterMode

import qiren
from qiren.dnnlib.processes import keep_freed_memory
from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators.torchquantum_backend import simulate_with_torchquantum
from qiren.torch_utils.pixels import from_uint8
from qiren.training.gan.augment import augment
from qiren.training.gan.draws import draw_step
from qiren.training.gan.execution import Execution
from qiren.training.gan.loss import Loss, gradient_penalty
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.reference import PlainGan
from qiren.training.gan.step import Gan
from qiren.training.soap import STEPS_PER_REFRESH

CPU = torch.device("cpu")
EXECUTION = Execution.choose(CPU, None, compile=False)
MATRIX_SIDE = 2048
SAMPLES = 2048
PARTS = ("Generator", "Discriminator", "Augmentation", "Optimisers")

# Jobs, each with the number of times that it is done in an average step.
Work = list[tuple[float, Job]]


def build(preset: str, **flags: Any) -> Gan:
    settings = resolve(PRESETS[preset], {"glr": 0.0, "dlr": 0.0, **flags})
    gan = Gan(settings, CPU, dtype=EXECUTION.dtype)
    gan.augmenter.strength.fill_(0.5)
    return gan


def noise(gan: Gan | PlainGan) -> Tensor:
    size = gan.settings.generator.resolution
    return torch.randint(256, (gan.settings.batch, size, size, 3), dtype=torch.uint8)


def steps(gan: Gan | PlainGan) -> Work:
    """One step of each kind, with and without the lazy regularisers."""
    kinds, pictures = Loss(gan.settings).cycle(), noise(gan)

    def step(index: int) -> None:
        # Not the first cycles, in which SOAP renews its bases more often than later.
        gan.images_seen = (2 * len(kinds) + index) * gan.settings.batch
        gan.step(pictures)

    shares = ((count / len(kinds), kinds.index(due)) for due, count in Counter(kinds).items())
    work: Work = [(share, functools.partial(step, index)) for share, index in shares]
    if isinstance(gan, Gan):
        work.append((1 / STEPS_PER_REFRESH, gan.refresh_preconditioners))
    return work


def parts(gan: Gan) -> dict[str, Work]:
    """Each part's forward and backward passes of one step, on their own."""
    settings, critic = gan.settings, gan.discriminator
    draws = draw_step(settings, 0, path_length=False)
    images = from_uint8(noise(gan)).requires_grad_()
    reals, strength = images.detach(), gan.augmenter.strength
    optimisers = gan.generator_optimiser, gan.discriminator_optimiser
    gradients = [[torch.randn_like(x) for x in optimiser.trained] for optimiser in optimisers]

    def generate() -> None:
        fakes = gan.generator.synthesis(gan.mixed_styles(draws["latents"], draws.get("mixing")))
        grad(fakes, optimisers[0].trained, reals.contiguous())

    def judge(r1: bool) -> None:
        if r1:
            logits = critic(images)
            loss = (logits + critic(reals)).mean() + gradient_penalty(logits, images)
        else:
            loss = critic(torch.cat([reals, reals])).mean()
        grad(loss, optimisers[1].trained)
        grad(critic(images).mean(), images)

    def transform() -> None:
        pipeline = settings.augment.pipeline
        augment(reals, strength, draws["augment_reals"], pipeline)
        grad(augment(images, strength, draws["augment_fakes"], pipeline), images, reals)

    def update() -> None:
        for optimiser, own in zip(optimisers, gradients, strict=True):
            optimiser.update(own)
        gan.update_ema(strength)

    r1_share = (settings.gamma > 0) / settings.r1_interval
    shares = {False: 1 - r1_share, True: r1_share}
    judging: Work = [(share, functools.partial(judge, r1)) for r1, share in shares.items() if share]
    transforming: Work = [] if settings.augment.mode == "noaug" else [(1, transform)]
    return dict(zip(PARTS, ([(1, generate)], judging, transforming, [(1, update)]), strict=True))


def matrix_products() -> dict[str, Work]:
    """PyTorch has two libraries for them, and on some CPUs one is several times as fast."""
    matrix = torch.randn(MATRIX_SIDE, MATRIX_SIDE)
    work: dict[str, Work] = {"torch.mm": [(1, lambda: matrix @ matrix)]}
    if torch.backends.mkldnn.is_available():
        packed = matrix.to_mkldnn()
        work["oneDNN"] = [(1, lambda: torch.nn.functional.linear(packed, packed))]
    return work


def measure(work: dict[str, Work], rounds: int) -> tuple[dict[str, float], dict[str, float]]:
    """Seconds for each piece of work, and FLOP/s of the matrix products that took turns with it."""
    products = matrix_products()
    work = work | products
    jobs = {(name, i): job for name, own in work.items() for i, (_, job) in enumerate(own)}
    timed = median_seconds(jobs, rounds)
    seconds = {
        name: sum(share * timed[name, i] for i, (share, _) in enumerate(own))
        for name, own in work.items()
    }
    return seconds, {name: 2 * MATRIX_SIDE**3 / seconds[name] for name in products}


def count_flops(job: Job) -> int:
    """Those of matrix products and convolutions, at two for a multiply-add."""
    with FlopCounterMode(display=False) as counter:
        job()
    return counter.get_total_flops()


@functools.cache
def flops_per_image(preset: str) -> float:
    """Of the plain step, so that no saving or repetition in the tuned one changes the count."""
    plain = PlainGan(build(preset))
    return sum(share * count_flops(job) for share, job in steps(plain)) / plain.settings.batch


def on_torchquantum(circuit: Circuit, weights: Tensor, angles: Tensor) -> Tensor:
    return simulate_with_torchquantum(circuit, weights[None], angles.T[None], None)[0].T


def peak_bytes(preset: str) -> int:
    """In a process of its own."""
    keep_freed_memory()
    for _, job in 4 * steps(build(preset)):
        job()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak


def shares(flops_per_second: float, rates: dict[str, float]) -> str:
    """Of the faster matrix product."""
    best = max(rates.values())
    return f"{flops_per_second / 1e9:.0f} of {best / 1e9:.0f} ({flops_per_second / best:.0%})"


def preset_column(preset: str, memory: int, rounds: int) -> dict[str, str]:
    gan = build(preset)
    work = {"step": steps(gan), **parts(gan)}
    if importlib.util.find_spec("torchquantum"):
        work["plain"] = steps(PlainGan(gan, on_torchquantum))
    seconds, rates = measure(work, rounds)
    step, batch, flops = seconds["step"], gan.settings.batch, flops_per_image(preset)
    column = {
        "Seconds a kimg": f"{1000 * step / batch:.3g}",
        "Peak memory, GB": f"{memory / 1e9:.2f}",
        **{part: f"{seconds[part] / sum(seconds[p] for p in PARTS):.1%}" for part in PARTS},
        "GFLOP an image": f"{flops / 1e9:.3g}",
        "GFLOP/s, beside a large matmul's": shares(flops * batch / step, rates),
        **{f"{name}, GFLOP/s": f"{rate / 1e9:.0f}" for name, rate in rates.items()},
    }
    if plain := seconds.get("plain"):
        column["Plain step, seconds a kimg"] = f"{1000 * plain / batch:.3g} ({plain / step:.1f}x)"
    return column


def augmentation_rows(rounds: int) -> dict[str, str]:
    bare, whole = build("paper", aug="noaug"), build("paper")
    seconds, rates = measure({"bare": steps(bare), "whole": steps(whole)}, 2 * rounds)
    achieved = flops_per_image("paper") * bare.settings.batch / seconds["bare"]
    return {
        "`paper` without augmentation, GFLOP/s": shares(achieved, rates),
        "Augmentation adds": f"{seconds['whole'] / seconds['bare'] - 1:+.1%}",
    }


def front_end_rows(rounds: int) -> dict[str, str]:
    work = {name: steps(build("quick", frontend=name)) for name in ("qiren", "rff")}
    seconds, _ = measure(work, 6 * rounds)
    return {"`quick`: circuits add, over RFF": f"{seconds['qiren'] / seconds['rff'] - 1:+.1%}"}


def thread_rows(preset: str, rounds: int) -> dict[str, str]:
    threads, own = torch.get_num_threads(), steps(build(preset))

    def on_threads(count: int, job: Job) -> None:
        if torch.get_num_threads() != count:  # Setting it empties oneDNN's cache.
            torch.set_num_threads(count)
        job()

    work = {
        str(count): [(share, functools.partial(on_threads, count, job)) for share, job in own]
        for count in (1, threads)
    }
    seconds, _ = measure(work, rounds)
    gain = seconds["1"] / seconds[str(threads)]
    return {f"`{preset}`: {threads} threads over one": f"{gain:.2f}x"}


def sampling_rows(preset: str, rounds: int) -> dict[str, str]:
    """From seeds to uint8 arrays."""
    job = functools.partial(qiren.Generator(build(preset).ema).generate, range(SAMPLES))
    flops = count_flops(job)  # Counting turns the native kernels off.
    seconds, rates = measure({"sampling": [(1, job)]}, rounds)
    found = f"{SAMPLES / seconds['sampling']:,.0f}; {shares(flops / seconds['sampling'], rates)}"
    return {f"Sampling `{preset}`: images/s; GFLOP/s": found}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("presets", nargs="*", metavar="PRESET", help=", ".join(PRESETS))
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    presets, rounds = arguments.presets or list(PRESETS), arguments.rounds
    if unknown := set(presets) - set(PRESETS):
        parser.error(f"there is no preset {min(unknown)}")

    # First, because a new process starts its count from its parent's size.
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        memory = pool.map(peak_bytes, presets, chunksize=1)
    keep_freed_memory()
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads, {capability}")
    print(f"The discriminator computes in {EXECUTION.precision}.\n")

    columns = [preset_column(*pair, rounds) for pair in zip(presets, memory, strict=True)]
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    print_table(["", *(f"`{preset}`" for preset in presets)], rows)

    comparisons: dict[str, Callable[[int], dict[str, str]]]
    comparisons = {"paper": augmentation_rows, "quick": front_end_rows}
    found: dict[str, str] = {}
    for preset in presets:
        found |= comparisons[preset](rounds) if preset in comparisons else {}
        found |= thread_rows(preset, rounds) | sampling_rows(preset, rounds)
    print_table(["", "Measured"], found.items())


if __name__ == "__main__":
    main()
