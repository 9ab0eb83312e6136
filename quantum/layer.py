"""The circuit as a layer for other people's networks."""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, check_choice
from qiren.quantum.circuit import BACKENDS, Circuit
from qiren.quantum.qasm import to_qasm
from qiren.quantum.shots import estimate
from qiren.quantum.simulators.choice import check_noise, draw_tilts, random_angles, simulate
from qiren.quantum.spectrum import fourier_series
from qiren.torch_utils.devices import check_tensor


class ReuploadingCircuit(nn.Module):
    """A data re-uploading circuit as a layer.

    It maps angles, (..., qubits), to <Z> of each qubit, (..., qubits).

    The angles are uploaded as RZ gates `uploads` times, between `uploads + 1` parameter layers of
    `blocks` blocks. A block is Rot(phi, theta, omega) on each qubit, then the `entangler` (cnot, cz
    or none) on the pairs of the `wiring` (ring, chain or strong). That is strong by default, and
    chain for cz on two qubits. `weights` holds the Rot angles: (uploads + 1, blocks, qubits, 3).

    With `noise`, each call puts RX(t), t ~ U(0, noise), on each qubit before measuring, in training
    and in evaluation. `backend` is auto, native, torch or torchquantum.
    """

    _version = 2  # In a state_dict's metadata. Under 1, the default wiring was always strong.

    # Read-only, so that an assignment fails and is not silently ignored.
    qubits = property(lambda self: self._circuit.qubits)
    uploads = property(lambda self: self._circuit.uploads)
    blocks = property(lambda self: self._circuit.blocks)
    entangler = property(lambda self: self._circuit.entangler)
    wiring = property(lambda self: self._circuit.wiring)

    def __init__(
        self,
        qubits: int = 8,
        uploads: int = 2,
        blocks: int = 2,
        entangler: str = "cz",
        wiring: str | None = None,
        *,
        noise: float = 0.0,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self._circuit = Circuit(qubits=qubits, uploads=uploads, blocks=blocks, entangler=entangler)
        self._default_wiring = wiring is None
        if wiring is None:
            wiring = "chain" if (qubits, entangler) == (2, "cz") else "strong"
        self._circuit = dataclasses.replace(self._circuit, wiring=wiring)
        check_noise(noise)
        check_choice("backend", backend, BACKENDS)
        self.noise, self.backend = noise, backend
        self.weights = nn.Parameter(random_angles(*self._circuit.weight_shape))

    def forward(self, angles: Tensor) -> Tensor:
        values = simulate(self._circuit, *self._operands(angles), self.backend)
        return values.mT.contiguous().view(angles.shape)

    def sample(self, angles: Tensor, shots: int) -> Tensor:
        """An estimate of `forward`'s output from `shots` measurements. It has no gradient."""
        values = estimate(self._circuit, *self._operands(angles), shots)
        return values.mT.contiguous().view(angles.shape)

    def spectrum(self) -> tuple[Tensor, Tensor]:
        """The exact Fourier series without noise: frequencies k and coefficients c, on the CPU.

        Both are (terms, qubits), and the output at the angles h is exp(i k @ h) @ c.
        """
        return fourier_series(self._circuit, self.weights)

    def to_qasm(self) -> str:
        """OpenQASM 3 text without noise, whose inputs are the angles."""
        return to_qasm(self._circuit, self.weights)

    def extra_repr(self) -> str:
        settings = dataclasses.asdict(self._circuit) | {"noise": self.noise}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        if self._default_wiring and metadata.get("version") == 1:
            self._circuit, self._version = dataclasses.replace(self._circuit, wiring="strong"), 1
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def _operands(self, angles: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Weights, angles and tilts as the simulators take them."""
        check_tensor("angles", angles)
        shape, qubits = self._circuit.weight_shape, self._circuit.qubits
        if angles.shape[-1:] != (qubits,):
            raise UserError(f"angles must have shape (..., {qubits}), not {tuple(angles.shape)}")
        if self.weights.shape != shape:
            raise UserError(f"weights must have shape {shape}, not {tuple(self.weights.shape)}")
        if angles.device != self.weights.device:
            raise UserError(f"angles are on {angles.device}, but weights on {self.weights.device}")
        dtype = torch.promote_types(angles.dtype, self.weights.dtype)
        if dtype not in (torch.float32, torch.float64):
            raise UserError(f"circuits run in float32 or float64, not in {dtype}")
        weights = self.weights.unsqueeze(0)
        columns = angles.reshape(1, math.prod(angles.shape[:-1]), qubits).mT
        if columns.dtype != weights.dtype:
            weights, columns = weights.to(dtype), columns.to(dtype)
        return weights, columns, draw_tilts(self.noise, weights)
