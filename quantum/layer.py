"""The circuit as a layer for other people's networks."""

import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from qiren.dnnlib.errors import UserError, check_choice, check_integer
from qiren.dnnlib.flags import with_flags
from qiren.quantum import measurement
from qiren.quantum.circuit import BACKENDS, MAX_SHOTS, Circuit, parse_gates
from qiren.quantum.qasm import to_qasm
from qiren.quantum.qnode import to_qnode
from qiren.quantum.simulators import reference
from qiren.quantum.simulators.choice import check_noise, draw_tilts, random_angles
from qiren.quantum.spectrum import fourier_series
from qiren.torch_utils.devices import check_tensor
from qiren.torch_utils.onnx_files import check_onnx, write_onnx


def _changeable(name: str) -> property:
    def change(layer: "ReuploadingCircuit", value: Any) -> None:
        layer._circuit = with_flags(layer._circuit, {name: value or 0})

    return property(lambda layer: getattr(layer._circuit, name), change)


class ReuploadingCircuit(nn.Module):
    """A data re-uploading circuit as a layer.

    It maps angles, (..., qubits), to the means of its `observables`, (..., observables). Those are
    Pauli strings such as "XIZ", with qubit 0 first, and by default Z of each qubit.

    The angles turn the qubits about the `encoding` axis `uploads` times, between `uploads + 1`
    parameter layers of `blocks` blocks. A block is Rot(phi, theta, omega) on each qubit, then the
    `entangler` (cnot, cz or none) on the pairs of the `wiring` (ring, chain or strong). That is
    strong by default, and chain for cz on two qubits. `weights` holds the Rot angles:
    (uploads + 1, blocks, qubits, 3). `gates`, such as [("ry", 0), ("crx", 0, 1)], are a block in
    the place of that one, and `weights` is then (uploads + 1, blocks, the gates' angles).

    `depolarizing` is the chance of a Pauli error on each qubit after each block, and
    `readout_error` that of a flipped bit. With `shots`, outputs are estimates from so many
    measurements. With `noise`, each call puts RX(t), t ~ U(0, noise), on each qubit before
    measuring. All four hold in training and in evaluation, and may be changed at any time.
    `backend` is auto, native, torch or torchquantum.
    """

    _version = 2  # In a state_dict's metadata. Under 1, the default wiring was always strong.

    # Read-only, so that an assignment fails and is not silently ignored.
    qubits = property(lambda self: self._circuit.qubits)
    uploads = property(lambda self: self._circuit.uploads)
    blocks = property(lambda self: self._circuit.blocks)
    entangler = property(lambda self: self._circuit.entangler)
    wiring = property(lambda self: self._circuit.wiring)
    encoding = property(lambda self: self._circuit.encoding)
    gates = property(lambda self: self._circuit.own_block)
    observables = property(lambda self: self._observables or measurement.z_of_each(self.qubits))

    depolarizing = _changeable("depolarizing")
    readout_error = _changeable("readout_error")
    shots = _changeable("shots")
    _observables: tuple[str, ...] | None = None

    def __init__(
        self,
        qubits: int = 8,
        uploads: int = 2,
        blocks: int = 2,
        entangler: str = "cz",
        wiring: str | None = None,
        *,
        encoding: str = "z",
        gates: Iterable[str | Sequence[str | int]] = (),
        observables: Sequence[str] | None = None,
        depolarizing: float = 0.0,
        readout_error: float = 0.0,
        shots: int | None = None,
        noise: float = 0.0,
        backend: str = "auto",
    ) -> None:
        super().__init__()
        self._default_wiring = wiring is None
        if wiring is None:
            wiring = "chain" if (qubits, entangler) == (2, "cz") else "strong"
        self._circuit = Circuit(
            qubits=qubits,
            uploads=uploads,
            blocks=blocks,
            entangler=entangler,
            wiring=wiring,
            encoding=encoding,
            own_block=parse_gates(gates),
        )
        self.depolarizing, self.readout_error, self.shots = depolarizing, readout_error, shots
        if observables is not None:
            self._observables = measurement.checked_observables(observables, qubits)
        check_noise(noise)
        check_choice("backend", backend, BACKENDS)
        self.noise, self.backend = noise, backend
        self.weights = nn.Parameter(random_angles(*self._circuit.weight_shape))

    def forward(self, angles: Tensor) -> Tensor:
        return self._measure(self._circuit, angles)

    @torch.no_grad()
    def sample(self, angles: Tensor, shots: int) -> Tensor:
        """An estimate of `forward`'s output from `shots` measurements. It has no gradient."""
        check_integer("shots", shots, 1, MAX_SHOTS)
        return self._measure(dataclasses.replace(self._circuit, shots=shots), angles)

    def probabilities(self, angles: Tensor) -> Tensor:
        """The chance of reading each bit string, (..., 2 ** qubits). Qubit 0 is its highest bit."""
        return _by_point(measurement.probabilities(self._circuit, *self._operands(angles)), angles)

    def state(self, angles: Tensor) -> Tensor:
        """The complex state vector, (..., 2 ** qubits), or with depolarizing the density matrix."""
        weights, columns, tilts = self._operands(angles)
        state = reference.prepare(self._circuit, weights, tilts)(columns)
        return _by_point(state.as_complex(), angles)

    def spectrum(self) -> tuple[Tensor, Tensor]:
        """The exact Fourier series without noise: frequencies k and coefficients c, on the CPU.

        They are (terms, qubits) and (terms, observables). The output at h is exp(i k @ h) @ c.
        """
        return fourier_series(self._circuit, self.weights, self._observables)

    def to_qasm(self) -> str:
        """OpenQASM 3 text without noise, whose inputs are the angles.

        It measures each qubit along its observables' axis, so those must agree on one.
        """
        basis, *others = measurement.bases_of(self.observables)
        if others:
            raise UserError("these observables need several programs, as they differ in their axes")
        return to_qasm(self._circuit, self.weights, basis)

    def to_onnx(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write an .onnx file from float32 `angles`, (points, qubits), to the exact `values`."""
        check_onnx(file := Path(path).expanduser(), overwrite)
        weights = self.weights[None].to("cpu", torch.float32)
        run = measurement.fixed(self._circuit, weights, self._observables)
        examples = {"angles": torch.zeros(2, self.qubits)}
        write_onnx(file, nn.Module(), lambda x: run(x.T[None])[0].T, examples, "values")

    def to_pennylane(self, device: Any = None, **options: Any) -> Any:
        """The circuit, with its noise, as a QNode that shares the layer's weights.

        `device` is one of PennyLane's or its name, and `options` are those of `qml.QNode`.
        """
        tilts = functools.partial(draw_tilts, self.noise, self.qubits, self.weights[None])
        return to_qnode(self._circuit, self.weights, tilts, self.observables, device, **options)

    def extra_repr(self) -> str:
        settings = self._circuit.to_json(shortest=True) | {"noise": self.noise}
        if self.gates:
            del settings["entangler"], settings["wiring"]
        settings |= {"observables": self._observables} if self._observables else {}
        return ", ".join(f"{name}={value!r}" for name, value in settings.items())

    def _measure(self, circuit: Circuit, angles: Tensor) -> Tensor:
        values = measurement.expectations(
            circuit, *self._operands(angles), self._observables, self.backend
        )
        return _by_point(values, angles)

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
        return weights, columns, draw_tilts(self.noise, qubits, weights)


def _by_point(values: Tensor, angles: Tensor) -> Tensor:
    """One circuit's values, (1, ..., points), with the angles' leading axes in front."""
    rows = values.squeeze(0).movedim(-1, 0).contiguous()
    return rows.view(*angles.shape[:-1], *rows.shape[1:])
