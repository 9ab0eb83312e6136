"""The kernel's method in plain torch, for any device. Shapes are those of batched.py.

Each block is one diagonal and a few real Kronecker factors of RY gates, applied in place or between
two buffers. Gradients come from running the blocks backwards, so only the last state is kept.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from qiren.quantum.circuit import Circuit
from qiren.quantum.simulators import batched
from qiren.quantum.simulators.tables import entangler_tables, z_table
from qiren.torch_utils import higher_order
from qiren.torch_utils.devices import without_autocast
from qiren.torch_utils.tracing import cached_constant

_GROUPS_PER_THREAD = 4
_MIN_GROUP_POINTS = 128


def simulate(circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None) -> Tensor:
    # Groups of points run as circuits side by side. Every operation then divides them alike among
    # the threads, and each thread finds its share in its own cache.
    circuits, _, points = angles.shape
    wanted = _GROUPS_PER_THREAD * torch.get_num_threads() // circuits
    groups = max(min(wanted, points // _MIN_GROUP_POINTS), 1)
    grouped = F.pad(angles, (0, -points % groups)).unflatten(2, (groups, -1)).transpose(1, 2)
    weights = weights.repeat_interleave(groups, dim=0)
    tilts = None if tilts is None else tilts.repeat_interleave(groups, dim=0)
    with without_autocast(angles.device):
        values = _Simulation.apply(circuit, weights, grouped.flatten(0, 1).contiguous(), tilts)
    return values.unflatten(0, (circuits, groups)).transpose(1, 2).flatten(2)[..., :points]


class _Simulation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, circuit: Circuit, weights: Tensor, angles: Tensor, tilts: Tensor | None
    ) -> Tensor:
        ctx.stages = stages = _Stages(circuit, batched.all_rotations(weights, tilts))
        upload = batched.phase_table(angles)
        state = stages.run(upload)
        ctx.save_for_backward(weights, angles, tilts, upload, state)
        return batched.measure(circuit, state)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        weights, angles, tilts, upload, state = ctx.saved_tensors
        if higher_order.is_needed(grad_output):
            twin = functools.partial(batched.simulate, ctx.stages.circuit, tilts=tilts)
            found = higher_order.gradients(twin, [weights, angles], grad_output)
            return None, *found, None
        with without_autocast(grad_output.device):
            by_stage, angle_gradients = ctx.stages.run_back(upload, state, grad_output)
        blocks = weights.shape[1] * weights.shape[2]
        return None, by_stage[:, :blocks].reshape(weights.shape), angle_gradients, None


class _Stages:
    """A circuit as a series of stages.

    A stage is a diagonal, the upload if one is due, RY on every qubit, and any CNOTs.
    """

    def __init__(self, circuit: Circuit, rotations: Tensor) -> None:
        self.circuit = circuit
        self.count, self.entangled = rotations.shape[1], (circuit.uploads + 1) * circuit.blocks
        phi, theta, omega = rotations.unbind(-1)
        sources, signs = entangler_tables(circuit, rotations.device)
        blocks = torch.arange(self.count - 1, device=rotations.device) % circuit.blocks
        self.sources = sources.long()

        # Each block's last RZ and its CZ signs are carried into the next block's diagonal.
        tables = batched.phase_table(torch.cat([phi, omega[:, :-1]], dim=1).mT).mT
        self.diagonals, carried = tables.contiguous().tensor_split([self.count], dim=1)
        self.carried_from = self.sources[blocks].expand_as(carried)
        carried = carried.gather(2, self.carried_from) * signs[blocks]
        self.diagonals[:, 1:] *= carried
        cos, sin = (theta / 2).cos(), (theta / 2).sin()
        turns = torch.stack([cos, -sin, sin, cos], dim=-1).unflatten(-1, (2, 2))
        self.factors = batched.kronecker_factors(turns)

    def run(self, upload: Tensor) -> Tensor:
        state = upload.new_zeros(*upload.shape[:2], 1)
        state[:, 0] = 1  # Until the first upload, this one column stands for all points.
        spare = torch.empty_like(state)
        for stage in range(self.count):
            state *= self.diagonals[:, stage, :, None]
            if stage == self.circuit.blocks:
                state = (upload * state).contiguous()
                spare = torch.empty_like(state)
            elif self._uploads(stage):
                state *= upload
            for factor, shape in self._factors(stage):
                state, spare = _turn(factor, shape, state, spare), state
            if (source := self._source(stage)) is not None:
                state, spare = torch.index_select(state, 1, source, out=spare), state
        return state

    def run_back(self, upload: Tensor, last: Tensor, grad_output: Tensor) -> tuple[Tensor, Tensor]:
        """The gradients of the rotations and of the uploaded angles."""
        z_values = z_table(self.circuit.qubits, grad_output.dtype, grad_output.device).expand(
            len(grad_output), -1, -1
        )
        # As one block, glibc keeps this memory for the next pass, and does not fault it in again.
        state, adjoint, spare = last.new_empty(3, *last.shape)
        state.copy_(last)
        torch.bmm(z_values, (2 * grad_output).repeat_interleave(2, dim=2), out=_parts(adjoint))
        _parts(adjoint).mul_(_parts(state))
        overlaps, phases, uploads = [], [], []
        for stage in reversed(range(self.count)):
            if (source := self._source(stage)) is not None:
                state, spare = spare.index_copy_(1, source, state), state
                adjoint, spare = spare.index_copy_(1, source, adjoint), adjoint
            for factor, shape in self._factors(stage):
                overlaps.append((_rows(adjoint, shape) @ _rows(state, shape).mT).sum(1))
                state, spare = _turn(factor.mT, shape, state, spare), state
                adjoint, spare = _turn(factor.mT, shape, adjoint, spare), adjoint
            # The gradient of each amplitude's phase is the imaginary part of this product.
            product = torch.conj_physical(state, out=spare).mul_(adjoint)
            phases.append(product.sum(2).imag)
            if self._uploads(stage):
                uploads.append(z_values.mT @ _parts(product))
                adjoint *= torch.conj_physical(upload, out=spare)
                if stage == self.circuit.blocks:
                    state, spare = state[..., :1].contiguous(), spare[..., :1].contiguous()
                    adjoint = adjoint.sum(2, keepdim=True)
                state *= spare
            undo = self.diagonals[:, stage, :, None].conj_physical()
            state *= undo
            adjoint *= undo
        by_stage = self._rotation_gradients(overlaps, torch.stack(phases[::-1], dim=1), z_values)
        return by_stage, torch.stack(uploads).sum(0)[..., 1::2] / -2

    def _rotation_gradients(
        self, overlaps: list[Tensor], phases: Tensor, z_values: Tensor
    ) -> Tensor:
        """The gradients of every rotation's phi, theta and omega.

        `overlaps` are in the backward run's order; `phases` is (circuits, stages, states).
        """
        thetas = []
        for index, factors in enumerate(self.factors):
            own = torch.stack(overlaps[index :: len(self.factors)][::-1], dim=1).flatten(2)
            thetas.append(own @ _ry_generators(factors.shape[-1], own.dtype, own.device))
        carried = torch.zeros_like(phases)  # No measurement sees the last stage's omega.
        carried[:, :-1].scatter_(2, self.carried_from, phases[:, 1:])
        phi, omega = phases @ z_values / -2, carried @ z_values / -2
        return torch.stack([phi, torch.cat(thetas, dim=2), omega], dim=3)

    def _uploads(self, stage: int) -> bool:
        return 0 < stage < self.entangled and stage % self.circuit.blocks == 0

    def _source(self, stage: int) -> Tensor | None:
        moves = self.circuit.entangler == "cnot" and stage < self.entangled
        return self.sources[stage % self.circuit.blocks] if moves else None

    def _factors(self, stage: int) -> Iterator[tuple[Tensor, tuple[int, int]]]:
        """Each factor, with the number of states of the qubits before it and of its own."""
        before = 1
        for factors in self.factors:
            yield factors[:, stage, None], (before, factors.shape[-1])
            before *= factors.shape[-1]


def _turn(factor: Tensor, shape: tuple[int, int], state: Tensor, out: Tensor) -> Tensor:
    torch.matmul(factor, _rows(state, shape), out=_rows(out, shape))
    return out


def _parts(state: Tensor) -> Tensor:
    """A real view of a state: (circuits, states, 2 points)."""
    return torch.view_as_real(state).flatten(2)


def _rows(state: Tensor, shape: tuple[int, int]) -> Tensor:
    """A real view, (..., *shape, all else), on which a factor acts from the left."""
    return torch.view_as_real(state).view(*state.shape[:-2], *shape, -1)


@cached_constant
def _ry_generators(states: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """-iY / 2 on each qubit of a factor, flattened: (states^2, qubits)."""
    qubits = states.bit_length() - 1
    generator = torch.tensor([[0, -0.5], [0.5, 0]], dtype=dtype, device=device)
    identity = torch.eye(2, dtype=dtype, device=device)
    products = (
        functools.reduce(torch.kron, [generator if i == qubit else identity for i in range(qubits)])
        for qubit in range(qubits)
    )
    return torch.stack([product.flatten() for product in products], dim=1)
