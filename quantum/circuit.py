"""The description of a data re-uploading circuit, which every simulator reads."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.errors import UserError, check_choice, check_integer

ENTANGLERS = ("cnot", "cz", "none")
WIRINGS = ("chain", "ring", "strong")
BACKENDS = ("auto", "native", "torch", "torchquantum")
MAX_QUBITS, MAX_MIXED_QUBITS = 14, 8
MAX_SHOTS = 10**9
_MAX_BLOCK_GATES = 256

# Each gate's numbers of qubits and of angles.
GATES = {
    **dict.fromkeys(("h", "x", "y", "z", "s", "t"), (1, 0)),
    **dict.fromkeys(("rx", "ry", "rz"), (1, 1)),
    "rot": (1, 3),
    **dict.fromkeys(("cnot", "cz", "swap"), (2, 0)),
    **dict.fromkeys(("crx", "cry", "crz", "rxx", "ryy", "rzz"), (2, 1)),
}
UPLOAD, DEPOLARIZE = "upload", "depolarize"


class Gate(NamedTuple):
    """One step of a circuit: one of GATES, an upload, or the depolarizing of all its qubits.

    A gate's angles are weights[place].
    """

    name: str
    qubits: tuple[int, ...]
    place: tuple[int | slice, ...] = ()


def parse_gates(given: Any) -> tuple[str, ...]:
    """Each gate as text, from "ry 0,cz 0 1" or from a list such as [("ry", 0), "cz 0 1"]."""
    gates = given.split(",") if isinstance(given, str) else given or ()
    return tuple(
        " ".join(map(str, x)) if isinstance(x, tuple | list) else str(x).strip() for x in gates
    )


class Noise(Config):
    """The ways in which a device departs from the ideal circuit. 0 turns each off."""

    depolarizing: float = setting(
        0.0, "Chance of a Pauli error on each qubit after each block.", 0, 1, added=True
    )
    readout_error: float = setting(0.0, "Chance that a measured bit flips.", 0, 0.5, added=True)
    shots: int = setting(
        0, "Measurements of each circuit; 0 for exact values.", 1, MAX_SHOTS, off=True, added=True
    )


class Circuit(Noise):
    """A data re-uploading circuit: U(h) = W S(h) W ... S(h) W, applied to |0...0> (Eq. 11).

    S(h) turns each qubit j by h_j about the `encoding` axis, and occurs `uploads` times. Each
    parameter layer W is `blocks` blocks. The usual block is Rot(phi, theta, omega) = RZ(omega)
    RY(theta) RZ(phi) on every qubit, then the entangler on each of `pairs`. As in PennyLane,
    qubit 0 is the most significant.
    """

    qubits: int = setting(2, "Qubits in each circuit: up to 8 in a GAN, else 14.", 1, MAX_QUBITS)
    uploads: int = setting(2, "Encoding layers in each circuit.", 1, 32)
    blocks: int = setting(2, "Blocks in each parameter layer.", 1, 16)
    entangler: str = setting("cnot", "The two-qubit gate.", choices=ENTANGLERS)
    wiring: str = setting("chain", "Which qubits it joins.", choices=WIRINGS)
    encoding: str = setting(
        "z", "The axis of the uploads.  [default: z]", choices=("x", "y", "z"), added=True
    )
    own_block: tuple[str, ...] = setting(
        (),
        "A block of your own, as in 'ry 0,ry 1,crx 0 1'.",
        flag="gates",
        stored_as="gates",
        parse=parse_gates,
        added=True,
    )

    def check(self) -> None:
        if self.depolarizing:
            check_integer("qubits, under depolarizing,", self.qubits, 1, MAX_MIXED_QUBITS)
        check_integer("the number of gates in a block", len(self.own_block), 0, _MAX_BLOCK_GATES)
        if not all(self.weight_shape):
            raise UserError("gates must include one that has an angle to train, such as 'ry 0'")

    def check_entangles(self) -> None:
        """Refuse a model whose entanglers would do nothing, unnoticed."""
        twice = self.entangler == "cz" and self.qubits == 2 and self.wiring != "chain"
        if twice and not self.own_block:
            raise UserError(
                f"on two qubits, the CZ gates of wiring {self.wiring} cancel each other; "
                "use wiring chain, or entangler none"
            )

    @property
    def is_standard(self) -> bool:
        """Whether the fast simulators can find its state."""
        return self.encoding == "z" and not (self.own_block or self.depolarizing)

    @property
    def is_new(self) -> bool:
        """Whether it has what format 1 of the model files lacks."""
        return not self.is_standard or self != self.ideal

    @property
    def ideal(self) -> Self:
        return dataclasses.replace(self, **dataclasses.asdict(Noise()))

    @property
    def state_size(self) -> int:
        """The entries of its state vector or, under depolarizing, of its density matrix."""
        return (4 if self.depolarizing else 2) ** self.qubits

    @property
    def weight_shape(self) -> tuple[int, ...]:
        """Layer and block, then qubit and (phi, theta, omega), or else an own block's angles."""
        if self.own_block:
            return self.uploads + 1, self.blocks, sum(GATES[x.name][1] for x in self._own_gates())
        return self.uploads + 1, self.blocks, self.qubits, 3

    def pairs(self, block: int) -> list[tuple[int, int]]:
        """The (control, target) of each entangler that ends this block of each layer, in order."""
        if self.entangler == "none" or self.qubits == 1:
            return []
        if self.wiring == "chain":
            return [(qubit, qubit + 1) for qubit in range(self.qubits - 1)]
        reach = block % (self.qubits - 1) + 1 if self.wiring == "strong" else 1
        return [(qubit, (qubit + reach) % self.qubits) for qubit in range(self.qubits)]

    def gates(self) -> Iterator[Gate]:
        every = tuple(range(self.qubits))
        for layer in range(self.uploads + 1):
            if layer > 0:
                yield from (Gate(UPLOAD, (qubit,)) for qubit in every)
            for block in range(self.blocks):
                if self.own_block:
                    yield from self._own_gates(layer, block)
                else:
                    yield from (Gate("rot", (qubit,), (layer, block, qubit)) for qubit in every)
                    yield from (Gate(self.entangler, pair) for pair in self.pairs(block))
                if self.depolarizing:
                    yield Gate(DEPOLARIZE, every)

    def _own_gates(self, layer: int = 0, block: int = 0) -> Iterator[Gate]:
        used = 0
        for text in self.own_block:
            name, *numbers = text.lower().split() or [""]
            check_choice("a gate's name", name, GATES)
            count, angles = GATES[name]
            qubits = tuple(int(x) for x in numbers if x.isdecimal() and int(x) < self.qubits)
            if not len(numbers) == len(set(qubits)) == count:
                wanted = "one qubit" if count == 1 else "two different qubits"
                raise UserError(f"the gate {text!r} needs {wanted}, from 0 to {self.qubits - 1}")
            yield Gate(name, qubits, (layer, block, slice(used, used + angles)) if angles else ())
            used += angles
