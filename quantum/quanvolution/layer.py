"""A fixed random circuit in the place of a convolution."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from qiren.dnnlib.errors import MAX_SEED, UserError, check_integer
from qiren.quantum.quanvolution import MAX_LAYERS
from qiren.quantum.quanvolution.pauli_sums import PauliSums
from qiren.quantum.quanvolution.random_circuit import (
    ROTATIONS,
    FixedGate,
    draw_gates,
    light_cone,
    simulate_cone,
)
from qiren.torch_utils.devices import check_tensor, without_autocast
from qiren.torch_utils.tracing import is_traced

_OVERSHOOT = 0.25  # Bicubic resizing stays within it.
_NAMES = (*ROTATIONS, "cnot")
_VALUES_AT_ONCE = {"cpu": 2**19, "cuda": 2**24}  # The former stay in a core's cache.


class Quanvolution(nn.Module):
    """A layer that runs a fixed random circuit on each patch of an image.

    It maps (N, C, H, W) to (N, k^2 C, H', W'), with k = `kernel_size` and H' and W' as Conv2d's.

    Pixel j of a patch, counted along its rows, enters qubit j as RY(pi x), with x in [0, 1].
    Channel k^2 c + j is <Z> of that qubit for colour c. The circuit is drawn from `seed`: a layer
    is k^2 rotations, and each gate is a CNOT with probability 0.3. It has no parameters.
    """

    # Read-only, so that an assignment fails and is not silently ignored.
    kernel_size = property(lambda self: self._kernel_size)
    stride = property(lambda self: self._stride)

    def __init__(self, kernel_size: int = 4, stride: int = 4, layers: int = 1, seed: int = 0):
        super().__init__()
        check_integer("kernel_size", kernel_size, 1, 4)
        check_integer("stride", stride, 1, 2**16)
        check_integer("layers", layers, 1, MAX_LAYERS)
        check_integer("seed", seed, 0, MAX_SEED)
        self._kernel_size, self._stride = int(kernel_size), int(stride)
        self._qubits = self._kernel_size**2
        self._adopt(draw_gates(self._qubits, layers, seed))

    def gates(self) -> list[FixedGate]:
        """The (name, qubits, angle) of each gate that follows the RY(pi x), in order."""
        return list(self._gates)

    @property
    def needs_state_vector(self) -> bool:
        """Whether an output has too many terms to sum, which makes it thousands of times slower."""
        return bool(self._sums.left_out)

    def forward(self, images: Tensor) -> Tensor:
        check_tensor("images", images)
        side, shape = self._kernel_size, tuple(images.shape)
        if len(shape) != 4 or min(shape[2:]) < side:
            raise UserError(f"images must be (N, C, H, W), of {side} px or more, not {shape}")
        if not images.is_floating_point():
            raise UserError(f"images must hold floats in [0, 1], not {images.dtype}")
        _check_range(images)
        patches = images.unfold(2, side, self._stride).unfold(3, side, self._stride)
        rows = patches.reshape(-1, self._qubits)
        left_out = self._sums.left_out
        state_size = 2 ** len(light_cone(self._gates, left_out)[0])
        widest = max(self._sums.weights.shape[1], 2 * self._qubits, state_size)
        at_once = _VALUES_AT_ONCE.get(images.device.type, _VALUES_AT_ONCE["cpu"]) // widest
        with without_autocast(images.device):
            parts = [
                # For gradients, a part is computed again rather than kept.
                checkpoint(self._measure, part, use_reentrant=False)
                if part.requires_grad
                else self._measure(part)
                for part in rows.split(max(at_once, 8))
            ]
        values = torch.cat(parts).view(*patches.shape[:4], self._qubits)
        return values.movedim(-1, 2).flatten(1, 2).contiguous()

    def get_extra_state(self) -> Tensor:
        """A row for each gate: its kind (RX, RY, RZ, CNOT), first and last qubit, and angle."""
        rows = [(_NAMES.index(n), on[0], on[-1], angle or 0) for n, on, angle in self._gates]
        return torch.tensor(rows, dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        gates = tuple(self._stored_gate(*row) for row in state.tolist())
        if gates != self._gates:
            self._adopt(gates)

    def extra_repr(self) -> str:
        return f"kernel_size={self._kernel_size}, stride={self._stride}, gates={len(self._gates)}"

    def _adopt(self, gates: Sequence[FixedGate]) -> None:
        self._gates, self._sums = tuple(gates), PauliSums.of(gates, self._qubits)

    def _stored_gate(self, kind: float, first: float, last: float, angle: float) -> FixedGate:
        on_qubits = first in range(self._qubits) and last in range(self._qubits)
        if on_qubits and kind in range(len(ROTATIONS)) and math.isfinite(angle):
            return FixedGate(_NAMES[int(kind)], (int(first),), angle)
        if on_qubits and kind == _NAMES.index("cnot") and first != last:
            return FixedGate("cnot", (int(first), int(last)))
        raise UserError(f"the stored gates are not those of a circuit of {self._qubits} qubits")

    def _measure(self, patches: Tensor) -> Tensor:
        angles = math.pi * patches.to(torch.promote_types(patches.dtype, torch.float32))
        values, left_out = self._sums(angles), self._sums.left_out
        if left_out and len(angles):
            deep = simulate_cone(self._gates, left_out, angles)
            values = values.index_copy(1, torch.tensor(left_out, device=angles.device), deep)
        return values.to(patches.dtype)


def _check_range(images: Tensor) -> None:
    """Refuse images whose values are not in [0, 1].

    The rotations are periodic, so other scales would give features that look right.
    """
    if images.numel() and not images.is_meta and not is_traced(images):
        low, high = (float(x) for x in images.detach().aminmax())
        if low < -_OVERSHOOT or high > 1 + _OVERSHOOT:
            raise UserError(f"images must hold values in [0, 1], not from {low:g} to {high:g}")
