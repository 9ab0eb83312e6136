"""The GPU's kernel in Triton's interpreter, which runs on a CPU."""

import functools
import importlib.util
import os
import subprocess
import sys

import pytest
import safetensors.torch
import torch

from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators import batched, gpu

# Each with its number of points, and whether it has tilts. The first two fill several programs.
CASES = [
    (Circuit(qubits=8, uploads=1, blocks=1, entangler="cz", wiring="strong"), 5, False),
    (Circuit(qubits=2, uploads=3, blocks=1), 300, True),
    (Circuit(qubits=1, uploads=2, blocks=2, entangler="none"), 3, False),
    (Circuit(qubits=3, uploads=2, blocks=2, entangler="cnot", wiring="strong"), 7, True),
]
CIRCUITS = 2


def values_and_gradients(simulate, case, dtype):
    (circuit, points, tilted), random = CASES[case], torch.Generator().manual_seed(case)

    def draw(*shape):
        return torch.randn(CIRCUITS, *shape, generator=random).to(dtype)

    weights, angles = 2 * draw(*circuit.weight_shape), 3 * draw(points, circuit.qubits).mT
    angles = angles.contiguous() if case % 2 else angles  # Both layouts are read in place.
    tilts, cotangent = draw(circuit.qubits) if tilted else None, draw(circuit.qubits, points)
    values = simulate(circuit, weights.requires_grad_(), angles.requires_grad_(), tilts)
    found = values, *torch.autograd.grad(values, (weights, angles), cotangent)
    return {f"{case}.{place}": x.double().contiguous() for place, x in enumerate(found)}


def of_all_cases(simulate, dtype):
    results = (values_and_gradients(simulate, case, dtype) for case in range(len(CASES)))
    return functools.reduce(dict.__or__, results)


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="needs Triton")
def test_values_and_gradients_agree_with_pennylane(pennylane_values, tmp_path):
    def oracle(circuit, weights, angles, tilts):
        each = zip(weights, angles.mT, [()] * CIRCUITS if tilts is None else tilts, strict=True)
        return torch.stack([pennylane_values(circuit, *own).T for own in each])

    # Triton chooses its interpreter as it is imported.
    command = [sys.executable, __file__, tmp_path / "found"]
    subprocess.run(command, env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)
    found = safetensors.torch.load_file(tmp_path / "found")
    for name, expected in of_all_cases(oracle, torch.float64).items():
        tolerance = 1e-5 if name.endswith(".0") else 1e-4
        torch.testing.assert_close(found[name], expected, atol=tolerance, rtol=0)


def test_without_a_working_triton_one_line_says_why(monkeypatch, caplog):
    def fail(*_):
        raise RuntimeError("no C compiler\nand much more")

    monkeypatch.setattr(gpu, "_run", fail)
    monkeypatch.setattr(gpu, "_failure", functools.cache(gpu._failure.__wrapped__))
    for _ in range(2):
        assert gpu.obstacle(Circuit(), torch.zeros(1)) == "Triton fails (no C compiler)"
    assert len(caplog.messages) == 1 and "plain torch" in caplog.text
    assert "up to 8 qubits" in gpu.obstacle(Circuit(qubits=9), torch.zeros(1))


@pytest.mark.parametrize(("error", "obstacle"), [(0, None), (0.01, "its results are wrong")])
def test_the_kernel_is_used_only_if_it_agrees_with_its_twin(monkeypatch, error, obstacle):
    def simulate(circuit, weights, angles, tilts):
        # Only the angles' gradient is off.
        return batched.simulate(circuit, weights, angles) + error * (angles - angles.detach())

    monkeypatch.setattr(gpu, "simulate", simulate)
    with torch.inference_mode():
        found = gpu._failure.__wrapped__(3, torch.float32, torch.device("cpu"))
    assert found == (obstacle and f"Triton fails ({obstacle})")


if __name__ == "__main__":
    assert gpu.obstacle(Circuit(qubits=1), torch.zeros(1)) is None
    safetensors.torch.save_file(of_all_cases(gpu.simulate, torch.float32), sys.argv[1])
