"""Time a circuit's forward and backward pass on each simulator, beside PennyLane and TorchQuantum.

Usage: python benchmarks/circuit.py [QUBITS ...]   (with the dev extra, on an idle machine)

All get the same weights and angles, are checked against each other, and take turns.
"""

import sys
from collections.abc import Callable

import pennylane as qml
import torch
from timing import Job, median_seconds, print_table
from torch import Tensor

import qiren

UPLOADS, BLOCKS = 2, 2
PEERS = ("PennyLane", "TorchQuantum")
BACKENDS = {"TorchQuantum": "torchquantum", "plain torch": "torch", "kernel": "native"}


def pennylane(weights: Tensor, gate: type) -> Callable[[Tensor], Tensor]:
    wires = range(weights.shape[2])

    @qml.qnode(qml.device("default.qubit", wires=wires), interface="torch", diff_method="backprop")
    def circuit(angles: Tensor) -> list[Tensor]:
        for index, layer in enumerate(weights):
            for wire in wires if index else ():
                qml.RZ(angles[..., wire], wires=wire)
            qml.StronglyEntanglingLayers(layer, wires, imprimitive=gate)
        return [qml.expval(qml.Z(wire)) for wire in wires]

    return lambda angles: torch.stack(circuit(angles), dim=-1).float()


def passes(qubits: int, points: int) -> dict[str, Job]:
    entangler, gate = ("cz", qml.CZ) if qubits > 2 else ("cnot", qml.CNOT)  # Two CZs would cancel.
    layers = {
        name: qiren.ReuploadingCircuit(qubits, UPLOADS, BLOCKS, entangler, backend=backend)
        for name, backend in BACKENDS.items()
    }
    weights = layers["kernel"].weights
    for layer in layers.values():
        layer.weights = weights
    angles, pull = torch.randn(points, qubits, requires_grad=True), torch.randn(points, qubits)

    def both_ways(simulator: Callable[[Tensor], Tensor]) -> Job:
        return lambda: torch.autograd.grad(simulator(angles), (weights, angles), pull)

    simulators = {"PennyLane": pennylane(weights, gate), **layers}
    jobs = {name: both_ways(simulator) for name, simulator in simulators.items()}
    expected, *others = (job() for job in jobs.values())
    torch.testing.assert_close(others, [expected] * len(others), atol=1e-3, rtol=0)
    return jobs


def multiply_adds(qubits: int) -> int:
    """What the kernel's method must do for each point, with nothing for moving or summing."""
    rotations = (2 + 6) * qubits  # Forwards; and back, for the state, its adjoint and a gradient.
    diagonal, upload = 4 + 10, 4 + 4
    return 2**qubits * UPLOADS * (BLOCKS * (rotations + diagonal) + upload)


def row(qubits: int) -> list[str]:
    points = 1024 >> max(qubits - 8, 0)  # The peers keep a state for every gate.
    matrix = torch.randn(1024, 1024)
    seconds = median_seconds(passes(qubits, points) | {"matmul": lambda: matrix @ matrix})
    floor = seconds.pop("matmul") * points * multiply_adds(qubits) / 1024**3
    peer = min(seconds[name] for name in PEERS)
    times = [f"{1000 * value:.{2 if value < 0.01 else 0}f}" for value in seconds.values()]
    gains = [f"{peer / seconds[name]:.0f}x" for name in ("plain torch", "kernel")]
    return [str(qubits), str(points), *times, *gains, f"{1000 * floor:.2f}"]


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"Milliseconds on {torch.get_num_threads()} threads. Gains are over the faster peer.\n")
    heads = ["Qubits", "Points", "PennyLane", *BACKENDS, "torch's gain", "kernel's gain", "Floor"]
    print_table(heads, map(row, [int(text) for text in sys.argv[1:]] or range(2, 13)))
