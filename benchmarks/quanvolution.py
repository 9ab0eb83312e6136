"""Time the quanvolution of 28 px pictures beside PennyLane's lightning.qubit, in one run.

Usage: python benchmarks/quanvolution.py [LAYERS ...]   (with the dev extra, on an idle machine)

Both run the same gates and are checked against each other. No time depends on the pixels' values.
"""

import math
import sys
import time

import pennylane as qml
import torch
from timing import print_table
from torch import Tensor

import qiren

PICTURES, BATCH, SEEDS = 60_000, 1000, range(3)
MOST_SECONDS = 20  # A deep circuit is timed on fewer pictures.
GATES = {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ}


def lightning(layer: qiren.Quanvolution, picture: Tensor) -> tuple[Tensor, float]:
    """Its 16 channels, and their seconds."""

    @qml.qnode(qml.device("lightning.qubit", wires=16), diff_method=None)
    def circuit(patch: list[float]) -> list[float]:
        for wire, value in enumerate(patch):
            qml.RY(math.pi * value, wires=wire)
        for name, qubits, angle in layer.gates():
            qml.CNOT(wires=qubits) if name == "cnot" else GATES[name](angle, wires=qubits)
        return [qml.expval(qml.Z(wire)) for wire in range(16)]

    patches = torch.nn.functional.unfold(picture, 4, stride=4).T.tolist()
    circuit(patches[0])
    start = time.perf_counter()
    values = [circuit(patch) for patch in patches]
    return torch.tensor(values).T.reshape(16, 7, 7), time.perf_counter() - start


def row(layers: int, seed: int, pictures: Tensor) -> list[str]:
    layer = qiren.Quanvolution(layers=layers, seed=seed)
    expected, theirs = lightning(layer, pictures[0])
    start = time.perf_counter()
    error = (layer(pictures[:1])[0] - expected).abs().max().item()
    batch = max(min(BATCH, int(1 / (time.perf_counter() - start))), 1)
    if error > 1e-5:
        sys.exit(f"{layers} layers with seed {seed} differ from PennyLane by {error:.1e}")

    done, start = 0, time.perf_counter()
    while done < PICTURES and time.perf_counter() - start < MOST_SECONDS:
        done += len(layer(pictures[done : done + batch]))
    ours = (time.perf_counter() - start) / done
    times = f"{theirs:.2f} s", f"{1e6 * ours:,.0f} µs", f"{theirs / ours:,.0f}"
    return [str(layers), str(seed), f"{error:.0e}", *times, f"{done:,} in {done * ours:.1f} s"]


if __name__ == "__main__":
    digits = torch.rand(PICTURES, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    heads = ["Layers", "Seed", "Error", "lightning.qubit", "QIREN", "Ratio", "Pictures"]
    depths = [int(text) for text in sys.argv[1:]] or [1, 2, 4]
    print_table(heads, (row(layers, seed, digits) for layers in depths for seed in SEEDS))
