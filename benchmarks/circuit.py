"""Time a circuit's forward and backward pass on each simulator, beside other libraries'.

Usage: python benchmarks/circuit.py [QUBITS ...]   (with the dev extra, on an idle machine)

It adds those of jax, torq-quantum and mindquantum that are installed. All get the same weights and
angles, are checked against the kernel, and take turns. Compiling is left out. QUBITS is 3 or more.
"""

import sys

import torch
from circuit_peers import BLOCKS, UPLOADS, installed_peers, ours
from timing import Job, median_seconds, print_table

PEERS = installed_peers()
OURS = {"plain torch": ours("torch"), "kernel": ours("native")}


def passes(qubits: int, points: int) -> dict[str, Job]:
    weights = 6 * torch.rand(UPLOADS + 1, BLOCKS, qubits, 3)
    angles, pull = torch.randn(2, points, qubits)
    jobs = {}
    for name, make in (PEERS | OURS).items():
        case = "cnot" if name == "TorQ" else "cz", weights, angles, pull  # TorQ has no CZ.
        jobs[name] = make(*case)
        found = [torch.as_tensor(x).float() for x in jobs[name]()]
        torch.testing.assert_close(found, list(OURS["kernel"](*case)()), atol=1e-3, rtol=0)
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
    gains = [f"{peer / seconds[name]:.0f}x" for name in OURS]
    return [str(qubits), str(points), *times, *gains, f"{1000 * floor:.2f}"]


if __name__ == "__main__":
    torch.manual_seed(0)
    print(f"Milliseconds on {torch.get_num_threads()} threads. Gains are over the fastest peer.\n")
    heads = ["Qubits", "Points", *PEERS, *OURS, "torch's gain", "kernel's gain", "Floor"]
    print_table(heads, map(row, [int(text) for text in sys.argv[1:]] or (3, 4, 6, 8, 10)))
