"""One circuit in each library, as a job that gives the gradients of its weights and angles."""

import importlib.util
from collections.abc import Callable
from typing import Any

import numpy as np
import pennylane as qml
import torch
from timing import Job
from torch import Tensor

import qiren
from qiren.quantum.circuit import Circuit

UPLOADS, BLOCKS = 2, 2

# From the entangler, the weights, the angles and the gradient of the values.
Maker = Callable[[str, Tensor, Tensor, Tensor], Job]


def ours(backend: str) -> Maker:
    def make(entangler: str, weights: Tensor, angles: Tensor, pull: Tensor) -> Job:
        shape = weights.shape[2], UPLOADS, BLOCKS
        layer = qiren.ReuploadingCircuit(*shape, entangler, backend=backend)
        layer.weights.data.copy_(weights)
        x = angles.clone().requires_grad_()
        return lambda: torch.autograd.grad(layer(x), (layer.weights, x), pull)

    return make


def _qnode(entangler: str, qubits: int, interface: str) -> Any:
    wires, gate = range(qubits), {"cz": qml.CZ, "cnot": qml.CNOT}[entangler]
    device = qml.device("default.qubit", wires=wires)

    @qml.qnode(device, interface=interface, diff_method="backprop")
    def circuit(weights: Any, angles: Any) -> list[Any]:
        for index, layer in enumerate(weights):
            for wire in wires if index else ():
                qml.RZ(angles[..., wire], wires=wire)
            qml.StronglyEntanglingLayers(layer, wires, imprimitive=gate)
        return [qml.expval(qml.Z(wire)) for wire in wires]

    return circuit


def pennylane(entangler: str, weights: Tensor, angles: Tensor, pull: Tensor) -> Job:
    circuit = _qnode(entangler, weights.shape[2], "torch")
    inputs = [x.clone().requires_grad_() for x in (weights, angles)]
    return lambda: torch.autograd.grad(torch.stack(circuit(*inputs), -1).float(), inputs, pull)


def pennylane_in_jax(entangler: str, weights: Tensor, angles: Tensor, pull: Tensor) -> Job:
    import jax

    circuit = _qnode(entangler, weights.shape[2], "jax")

    def pulled(weights: Any, angles: Any, pull: Any) -> Any:
        return (jax.numpy.stack(circuit(weights, angles), -1) * pull).sum()

    gradients = jax.jit(jax.grad(pulled, (0, 1)))
    inputs = [jax.numpy.asarray(x.numpy()) for x in (weights, angles, pull)]
    return lambda: [np.array(x) for x in gradients(*inputs)]


def torq(_: str, weights: Tensor, angles: Tensor, pull: Tensor) -> Job:
    from torq.simple import Circuit, CircuitConfig

    config = CircuitConfig(data_reupload_every=BLOCKS, basis_angle_embedding="Z")
    layer = Circuit(weights.shape[2], UPLOADS, "strongly_entangling", config=config)
    own, x = (layer.params, layer.params_last_layer_reupload), angles.clone().requires_grad_()
    for parameter, values in zip(own, (weights[:-1], weights[-1]), strict=True):
        parameter.data.copy_(values)

    def job() -> list[Tensor]:
        first, last, of_angles = torch.autograd.grad(layer(x), (*own, x), pull)
        return [torch.cat([first, last[None]]), of_angles]

    return job


def mindquantum(entangler: str, weights: Tensor, angles: Tensor, pull: Tensor) -> Job:
    import mindquantum as mq

    qubits, gates = weights.shape[2], mq.Circuit()
    wiring = Circuit(qubits=qubits, blocks=BLOCKS, entangler=entangler, wiring="strong")
    for layer, block in np.ndindex(UPLOADS + 1, BLOCKS):
        for wire in range(qubits):
            if layer and not block:
                gates += mq.Circuit(mq.RZ(f"x{wire}").on(wire)).as_encoder()
            for place, rotation in enumerate((mq.RZ, mq.RY, mq.RZ)):
                gates += rotation(f"w{layer}_{block}_{wire}_{place}").on(wire)
        for control, target in wiring.pairs(block):
            gates += {"cz": mq.Z, "cnot": mq.X}[entangler].on(target, control)
    simulator, kind = mq.Simulator("mqvector", qubits, dtype=mq.complex64), mq.complex64
    measured = [mq.Hamiltonian(mq.QubitOperator(f"Z{x}"), dtype=kind) for x in range(qubits)]
    run = simulator.get_expectation_with_grad(
        measured, gates, parallel_worker=torch.get_num_threads()
    )

    def job() -> list[Any]:
        _, by_angle, by_weight = run(angles.numpy(), weights.flatten().numpy())
        of_weights = np.einsum("pq,pqw->w", pull, by_weight.real).reshape(weights.shape)
        return [of_weights, np.einsum("pq,pqa->pa", pull, by_angle.real)]

    return job


def installed_peers() -> dict[str, Maker]:
    peers = [
        ("PennyLane", "pennylane", pennylane),
        ("PennyLane in jax.jit", "jax", pennylane_in_jax),
        ("TorchQuantum", "torchquantum", ours("torchquantum")),
        ("TorQ", "torq", torq),
        ("MindQuantum", "mindquantum", mindquantum),
    ]
    return {name: make for name, module, make in peers if importlib.util.find_spec(module)}
