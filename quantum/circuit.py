"""The description of a data re-uploading circuit, which every simulator reads."""

from collections.abc import Iterator
from typing import NamedTuple

from qiren.dnnlib.config import Config, setting
from qiren.dnnlib.errors import UserError

ENTANGLERS = ("cnot", "cz", "none")
WIRINGS = ("chain", "ring", "strong")
BACKENDS = ("auto", "native", "torch", "torchquantum")
MAX_QUBITS = 14


class Gate(NamedTuple):
    """One gate of a circuit.

    `name` is rot, upload, cnot or cz. A rot's angles are weights[place].
    """

    name: str
    qubits: tuple[int, ...]
    place: tuple[int, ...] = ()


class Circuit(Config):
    """A data re-uploading circuit: U(h) = W S(h) W ... S(h) W, applied to |0...0> (Eq. 11).

    S(h) is RZ(h_j) on each qubit j and occurs `uploads` times. Each parameter layer W is `blocks`
    blocks, and a block is Rot(phi, theta, omega) = RZ(omega) RY(theta) RZ(phi) on every qubit, then
    the entangler on each of `pairs`. As in PennyLane, qubit 0 is the most significant.
    """

    qubits: int = setting(2, "Qubits in each circuit: up to 8 in a GAN, else 14.", 1, MAX_QUBITS)
    uploads: int = setting(2, "Encoding layers in each circuit.", 1, 32)
    blocks: int = setting(2, "Blocks in each parameter layer.", 1, 16)
    entangler: str = setting("cnot", "The two-qubit gate.", choices=ENTANGLERS)
    wiring: str = setting("chain", "Which qubits it joins.", choices=WIRINGS)

    def check_entangles(self) -> None:
        """Refuse a model whose entanglers would do nothing, unnoticed."""
        if self.entangler == "cz" and self.qubits == 2 and self.wiring != "chain":
            raise UserError(
                f"on two qubits, the CZ gates of wiring {self.wiring} cancel each other; "
                "use wiring chain, or entangler none"
            )

    @property
    def weight_shape(self) -> tuple[int, int, int, int]:
        """The weights' shape: parameter layer, block, qubit, and (phi, theta, omega)."""
        return (self.uploads + 1, self.blocks, self.qubits, 3)

    def pairs(self, block: int) -> list[tuple[int, int]]:
        """The (control, target) of each entangler that ends this block of each layer, in order."""
        if self.entangler == "none" or self.qubits == 1:
            return []
        if self.wiring == "chain":
            return [(qubit, qubit + 1) for qubit in range(self.qubits - 1)]
        reach = block % (self.qubits - 1) + 1 if self.wiring == "strong" else 1
        return [(qubit, (qubit + reach) % self.qubits) for qubit in range(self.qubits)]

    def gates(self) -> Iterator[Gate]:
        for layer in range(self.uploads + 1):
            if layer > 0:
                yield from (Gate("upload", (qubit,)) for qubit in range(self.qubits))
            for block in range(self.blocks):
                for qubit in range(self.qubits):
                    yield Gate("rot", (qubit,), (layer, block, qubit))
                yield from (Gate(self.entangler, pair) for pair in self.pairs(block))
