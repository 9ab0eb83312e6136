"""Circuits as functions on a plane: each angle is a x + b y + c, and qubit 0 is measured.

The CPU's kernel does all of that in one pass. Other simulators are handed the angles.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators import batched, native, real_valued
from qiren.quantum.simulators.choice import choose, simulate
from qiren.torch_utils import higher_order


def simulate_on_plane(
    circuit: Circuit, weights: Tensor, affine: Tensor, coordinates: Tensor
) -> Tensor:
    """<Z> of each circuit's qubit 0 at points of the plane: (circuits, points).

    `affine` holds a, b and c, (circuits, qubits, 3), and `coordinates` x and y, (points, 2).
    """
    tensors = weights, affine, coordinates
    plain = all(x.is_cpu and x.dtype == torch.float32 for x in tensors)
    if plain and not coordinates.requires_grad and choose(circuit, "auto", *tensors) == "native":
        return _Simulation.apply(circuit, *tensors)
    return _from_angles(circuit, *tensors)


def _from_angles(circuit: Circuit, weights: Tensor, affine: Tensor, coordinates: Tensor) -> Tensor:
    a, b, c = affine[..., None].unbind(2)
    angles = a * coordinates[:, 0] + b * coordinates[:, 1] + c
    has_kernel = angles.is_cuda and choose(circuit, "auto", weights, angles) == "native"
    if circuit.is_standard and circuit.qubits <= batched.MAX_DENSE_QUBITS and not has_kernel:
        return real_valued.first_qubit(circuit, weights, angles)
    return simulate(circuit, weights, angles)[:, 0]


class _Simulation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, circuit: Circuit, weights: Tensor, affine: Tensor, coordinates: Tensor
    ) -> Tensor:
        circuits, points = len(affine), len(coordinates)
        # The kernel reads raw memory.
        assert weights.shape == (circuits, *circuit.weight_shape)
        assert (affine.shape[1:], coordinates.shape[1:]) == ((circuit.qubits, 3), (2,))
        ctx.call = call = native.Call(circuit, weights, None, points)
        ctx.shared = {"coordinates": coordinates.T.contiguous(), "affine": affine.contiguous()}
        values = weights.new_empty(circuits, points)
        call.run("forward", values=values, **ctx.shared)
        ctx.save_for_backward(weights, affine, coordinates)
        return values

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        weights, affine, coordinates = ctx.saved_tensors
        call = ctx.call
        if higher_order.is_needed(grad_output):
            twin = functools.partial(_from_angles, call.circuit)
            return None, *higher_order.gradients(twin, [weights, affine, coordinates], grad_output)
        of_weights, of_affine = call.for_each_task(weights), call.for_each_task(affine)
        outputs = {"rotation_gradients": of_weights, "affine_gradients": of_affine}
        call.run("backward", values=grad_output.contiguous(), **outputs, **ctx.shared)
        return None, of_weights.sum(1), of_affine.sum(1), None
