"""The gates' matrices, in PennyLane's conventions, and their action on a state of real numbers."""

import functools
import itertools

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.complex128]

PAULIS = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
_AXES = dict(zip("xyz", PAULIS[1:], strict=True))
_ROUNDING = 1e-14

_FIXED = {
    **_AXES,
    "h": (_AXES["x"] + _AXES["z"]) / np.sqrt(2),
    "s": np.diag([1, 1j]),
    "t": np.diag([1, np.sqrt(1j)]),
    "cnot": np.eye(4)[[0, 1, 3, 2]],
    "cz": np.diag([1, 1, 1, -1]),
    "swap": np.eye(4)[[0, 2, 1, 3]],
}
# A rotation is exp(-i angle G / 2).
_GENERATORS = {
    **{f"r{axis}": pauli for axis, pauli in _AXES.items()},
    **{f"cr{axis}": np.kron(np.diag([0, 1]), pauli) for axis, pauli in _AXES.items()},
    **{f"r{axis * 2}": np.kron(pauli, pauli) for axis, pauli in _AXES.items()},
}
# The functions of a rotation's angle that its entries are sums of: a wave and its frequency.
_WAVES = [("cos", 0.0), *itertools.product(("cos", "sin"), (0.5, 1.0))]


def unitary(name: str, angle: float = 0.0) -> Matrix:
    """The matrix of any gate but rot. The first qubit is the most significant."""
    if name in _FIXED:
        return _FIXED[name].astype(complex)
    generator = _GENERATORS[name]
    turned = (np.cos(angle / 2) - 1) * generator @ generator - 1j * np.sin(angle / 2) * generator
    return np.eye(len(generator)) + turned


def pauli_transfer(matrix: Matrix) -> NDArray[np.float64]:
    """A gate's Pauli transfer matrix: row a holds the share of each string in G* P_a G."""
    basis = (
        PAULIS if len(matrix) == 2 else np.array([np.kron(a, b) for a in PAULIS for b in PAULIS])
    )
    shares = np.einsum("aij,bji->ab", matrix.conj().T @ basis @ matrix, basis).real / len(matrix)
    return np.where(abs(shares) > _ROUNDING, shares, 0)


@functools.cache
def real_terms(name: str, mixed: bool) -> tuple[list[tuple[str, float]], NDArray[np.float64]]:
    """A gate's real matrix as a sum of terms: their waves of its angle, and their matrices.

    It acts on the means of Pauli strings if `mixed`, and else on real parts and imaginary ones.
    """

    def real(x: Matrix) -> NDArray[np.float64]:
        return pauli_transfer(x) if mixed else np.block([[x.real, -x.imag], [x.imag, x.real]])

    if name in _FIXED:
        return _WAVES[:1], real(unitary(name))[None]
    # At angles that divide their period evenly, the waves are orthogonal.
    angles = np.arange(len(_WAVES)) * 4 * np.pi / len(_WAVES)
    waves = np.array([getattr(np, wave)(frequency * angles) for wave, frequency in _WAVES])
    samples = [real(unitary(name, angle)) for angle in angles]
    terms = np.tensordot(waves / (waves**2).sum(1, keepdims=True), samples, 1).round(12)
    used = [bool(term.any()) for term in terms]
    return list(itertools.compress(_WAVES, used)), terms[used]
