"""Time the Inception pass of FID, which is nearly all of it, beside torch-fidelity and clean-fid.

Usage: python benchmarks/scoring.py   (with qiren installed, on an idle machine)

All get the same random weights and pictures of 32 px on the CPU, and take turns.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from cleanfid.resize import build_resizer
from timing import Job, median_seconds, print_table
from torch_fidelity import FeatureExtractorInceptionV3
from torchvision.models import Inception3

from qiren.dnnlib.processes import keep_freed_memory
from qiren.metrics.crosscheck import clean_fids_own_network
from qiren.metrics.features.extractor import Extractor
from qiren.metrics.features.weights import Weights
from qiren.torch_utils.devices import has_bf16

CPU, PICTURES, PEERS = torch.device("cpu"), 32, ("torch-fidelity", "clean-fid")


def jobs(file: Path) -> dict[str, Job]:
    pictures = np.random.default_rng(0).integers(0, 256, (PICTURES, 32, 32, 3), np.uint8)
    tensors = Inception3(1008, aux_logits=False, init_weights=False).state_dict()
    torch.save(tensors, file)
    fidelity = FeatureExtractorInceptionV3("fid", ["2048"], str(file))
    clean, resize = clean_fids_own_network(tensors), build_resizer("clean")

    def ours(bf16: bool) -> Job:
        own = Extractor(Weights(features="inception", path=file, sha256="", bf16=bf16), CPU)
        return lambda: [own(x, own.space.resizing) for x in np.split(pictures, PICTURES // 16)]

    return {
        "torch-fidelity": lambda: fidelity(torch.tensor(pictures).movedim(3, 1).contiguous()),
        "clean-fid": lambda: clean(
            torch.stack([torch.tensor(resize(x)).movedim(2, 0) for x in pictures])
        ),
        "QIREN": ours(False),
        **({"QIREN in bf16": ours(True)} if has_bf16(CPU) else {}),
    }


if __name__ == "__main__":
    keep_freed_memory()  # As the command does. It helps the others too.
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        seconds = median_seconds(jobs(Path(folder, "weights.pth")), rounds=3)
    peer = min(seconds[name] for name in PEERS)
    rows = ([name, f"{PICTURES / x:.1f}", f"{peer / x:.1f}x"] for name, x in seconds.items())
    print_table(["Program", "Pictures a second", "Over the faster peer"], rows)
