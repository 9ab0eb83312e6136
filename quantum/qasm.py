"""Writing a circuit as OpenQASM 3."""

from torch import Tensor

from qiren.quantum.circuit import UPLOAD, Circuit

_TO_Z = {"X": "h", "Y": "rx(pi / 2)"}
_RZZ = "cx a, b; rz(t) b; cx a, b;"
# The gates that stdgates.inc lacks.
_DEFINITIONS = {
    "rxx": f"h a; h b; {_RZZ} h a; h b;",
    "ryy": f"rx(pi / 2) a; rx(pi / 2) b; {_RZZ} rx(-pi / 2) a; rx(-pi / 2) b;",
    "rzz": _RZZ,
}


def to_qasm(circuit: Circuit, weights: Tensor, basis: str = "") -> str:
    """One circuit, without noise, as OpenQASM 3 text whose inputs are its angles.

    Qubit j is q[j], and is measured into c[j], along the axis basis[j] or else Z.
    """
    # Padded, because Qiskit binds a list of values in the alphabetical order of their names.
    digits, gates = len(str(circuit.qubits - 1)), list(circuit.ideal.gates())
    inputs = [f"h{qubit:0{digits}}" for qubit in range(circuit.qubits)]
    lines = ["OPENQASM 3.0;", 'include "stdgates.inc";']
    used = {gate.name for gate in gates}
    lines += [f"gate {x}(t) a, b {{ {body} }}" for x, body in _DEFINITIONS.items() if x in used]
    lines += [f"input float[64] {name};" for name in inputs]
    lines += [f"qubit[{circuit.qubits}] q;", f"bit[{circuit.qubits}] c;"]
    for name, qubits, place in gates:
        operands = ", ".join(f"q[{qubit}]" for qubit in qubits)
        if name == UPLOAD:
            lines.append(f"r{circuit.encoding}({inputs[qubits[0]]}) {operands};")
        elif place:
            names = ("rz", "ry", "rz") if name == "rot" else (name,)
            turns = zip(names, weights[place].tolist(), strict=True)
            lines += [f"{gate}({angle!r}) {operands};" for gate, angle in turns]
        else:
            lines.append(f"{'cx' if name == 'cnot' else name} {operands};")
    lines += [f"{_TO_Z[axis]} q[{qubit}];" for qubit, axis in enumerate(basis) if axis in _TO_Z]
    return "\n".join([*lines, "c = measure q;", ""])
