"""The GPU's kernel for circuits, in Triton. Its plain twin is batched.py.

A program keeps the states of a few points of one circuit in registers, as real and imaginary parts
of shape (points, states). Gradients come from running the gates backwards, on the state and on its
adjoint (Jones and Gacon 2020): that of a gate exp(-i t P / 2) is Im <adjoint| P |state>.
"""

import triton
import triton.language as tl


@triton.jit
def _rz(
    real: tl.tensor, imaginary: tl.tensor, z: tl.tensor, angle: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    cos, sin = tl.cos(angle / 2), z * tl.sin(angle / 2)
    return cos * real + sin * imaginary, cos * imaginary - sin * real


@triton.jit
def _ry(
    real: tl.tensor, imaginary: tl.tensor, z: tl.tensor, flipped: tl.tensor, angle: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The turned state, and -iY times the state."""
    cos, sin = tl.cos(angle / 2), tl.sin(angle / 2)
    y_real, y_imaginary = _take(real, imaginary, flipped, -z)
    return cos * real + sin * y_real, cos * imaginary + sin * y_imaginary, y_real, y_imaginary


@triton.jit
def _take(
    real: tl.tensor, imaginary: tl.tensor, sources: tl.tensor, signs: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    sources = tl.broadcast_to(sources, real.shape)
    return signs * tl.gather(real, sources, 1), signs * tl.gather(imaginary, sources, 1)


@triton.jit
def _qubit(
    states: tl.tensor, qubit: tl.tensor, QUBITS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The qubit's Z on each basis state, and each of those with the qubit flipped."""
    bit = 1 << (QUBITS - 1 - qubit)
    return tl.where(states & bit == 0, 1.0, -1.0), states ^ bit


@triton.jit(do_not_specialize=range(16))
def simulate(
    rotations: tl.tensor,
    angles: tl.tensor,
    values: tl.tensor,
    rotation_gradients: tl.tensor,
    angle_gradients: tl.tensor,
    sources: tl.tensor,
    targets: tl.tensor,
    signs: tl.tensor,
    points: tl.tensor,
    stages: tl.tensor,
    blocks: tl.tensor,
    layers: tl.tensor,
    angle_qubit_stride: tl.tensor,
    angle_point_stride: tl.tensor,
    value_qubit_stride: tl.tensor,
    value_point_stride: tl.tensor,
    QUBITS: tl.constexpr,
    PADDED_QUBITS: tl.constexpr,
    POINTS: tl.constexpr,
    BACKWARD: tl.constexpr,
) -> None:
    """Write <Z> to `values`. With BACKWARD, read their gradients there, and write the others.

    Each program has its own row of `rotation_gradients`.
    """
    program, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(points, POINTS)
    circuit = program // tiles
    own = program % tiles * POINTS + tl.arange(0, POINTS)[:, None]
    inside, states = own < points, tl.arange(0, 1 << QUBITS)[None, :]
    rotations += circuit * stages * QUBITS * 3
    angle_places = circuit * QUBITS * points + own * angle_point_stride
    values += circuit * QUBITS * points + own * value_point_stride

    imaginary = tl.zeros((POINTS, 1 << QUBITS), rotations.dtype.element_ty)
    real = imaginary + (states == 0)
    for stage in range(stages):
        is_block = stage < layers * blocks  # Tilts come after them.
        for qubit in range(QUBITS):
            z, flipped = _qubit(states, qubit, QUBITS)
            rot = rotations + (stage * QUBITS + qubit) * 3
            if is_block & (stage > 0) & (stage % blocks == 0):
                angle = tl.load(angles + angle_places + qubit * angle_qubit_stride, inside, 0)
                real, imaginary = _rz(real, imaginary, z, angle)
            real, imaginary = _rz(real, imaginary, z, tl.load(rot))
            real, imaginary, _, _ = _ry(real, imaginary, z, flipped, tl.load(rot + 1))
            real, imaginary = _rz(real, imaginary, z, tl.load(rot + 2))
        if is_block:
            row = (stage % blocks << QUBITS) + states
            real, imaginary = _take(real, imaginary, tl.load(sources + row), tl.load(signs + row))

    if not BACKWARD:
        for qubit in range(QUBITS):
            z, flipped = _qubit(states, qubit, QUBITS)
            value = tl.sum(z * (real * real + imaginary * imaginary), 1, keep_dims=True)
            tl.store(values + qubit * value_qubit_stride, value, inside)
    else:
        observable = tl.zeros_like(real)
        for qubit in range(QUBITS):
            z, flipped = _qubit(states, qubit, QUBITS)
            observable += z * tl.load(values + qubit * value_qubit_stride, inside, 0)
        adjoint_real, adjoint_imaginary = observable * real, observable * imaginary
        qubits = tl.arange(0, PADDED_QUBITS)[None, :]
        of_angles = tl.zeros((POINTS, PADDED_QUBITS), real.dtype)
        for stage in range(stages - 1, -1, -1):
            is_block = stage < layers * blocks
            if is_block:
                start = stage % blocks << QUBITS
                back = tl.load(targets + start + states)
                sign = tl.load(signs + start + back)
                real, imaginary = _take(real, imaginary, back, sign)
                adjoint_real, adjoint_imaginary = _take(adjoint_real, adjoint_imaginary, back, sign)
            for qubit in range(QUBITS):
                z, flipped = _qubit(states, qubit, QUBITS)
                place = (stage * QUBITS + qubit) * 3
                found = rotation_gradients + program * stages * QUBITS * 3 + place
                phi, theta = tl.load(rotations + place), tl.load(rotations + place + 1)
                omega = tl.load(rotations + place + 2)

                tl.store(
                    found + 2, tl.sum(z * (adjoint_real * imaginary - adjoint_imaginary * real))
                )
                real, imaginary = _rz(real, imaginary, z, -omega)
                adjoint_real, adjoint_imaginary = _rz(adjoint_real, adjoint_imaginary, z, -omega)

                real, imaginary, y_real, y_imaginary = _ry(real, imaginary, z, flipped, -theta)
                tl.store(found + 1, tl.sum(adjoint_real * y_real + adjoint_imaginary * y_imaginary))
                adjoint_real, adjoint_imaginary, _, _ = _ry(
                    adjoint_real, adjoint_imaginary, z, flipped, -theta
                )

                turning = z * (adjoint_real * imaginary - adjoint_imaginary * real)
                by_point = tl.sum(turning, 1, keep_dims=True)
                tl.store(found, tl.sum(by_point))
                real, imaginary = _rz(real, imaginary, z, -phi)
                adjoint_real, adjoint_imaginary = _rz(adjoint_real, adjoint_imaginary, z, -phi)

                if is_block & (stage > 0) & (stage % blocks == 0):
                    # An upload turns about the same axis as phi, so it has the same gradient.
                    of_angles += tl.where(qubits == qubit, by_point, 0)
                    angle = tl.load(angles + angle_places + qubit * angle_qubit_stride, inside, 0)
                    real, imaginary = _rz(real, imaginary, z, -angle)
                    adjoint_real, adjoint_imaginary = _rz(
                        adjoint_real, adjoint_imaginary, z, -angle
                    )
        places = angle_places + qubits * angle_qubit_stride
        tl.store(angle_gradients + places, of_angles, inside & (qubits < QUBITS))
