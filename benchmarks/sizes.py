"""The speed and peak memory of `quick`'s step at each resolution, on noise.

Usage: python benchmarks/sizes.py   (with qiren installed, on an idle Linux machine)
"""

import resource
import time

import torch

from qiren.dnnlib.processes import keep_freed_memory
from qiren.training.gan.execution import Execution
from qiren.training.gan.overrides import resolve
from qiren.training.gan.presets import PRESETS
from qiren.training.gan.step import Gan

WARM_STEPS, TIMED_STEPS = 3, 16  # The latter hold each lazy term as often as a run does.

if __name__ == "__main__":
    keep_freed_memory()
    cpu = torch.device("cpu")
    print("Resolution | Images a second | Peak memory")
    for side in (32, 64, 128, 256):  # Rising, since the peak never falls.
        settings = resolve(PRESETS["quick"], {"resolution": side})
        gan = Gan(settings, cpu, dtype=Execution.choose(cpu, None, False).dtype)
        pictures = torch.randint(256, (settings.batch, side, side, 3), dtype=torch.uint8)
        times = []
        for _ in range(WARM_STEPS + TIMED_STEPS):
            gan.step(pictures)
            times.append(time.perf_counter())
        rate = TIMED_STEPS * settings.batch / (times[-1] - times[WARM_STEPS - 1])
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(f"{side} px | {rate:.0f} | {peak:.1f} GB", flush=True)
