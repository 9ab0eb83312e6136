"""Writing a circuit as OpenQASM 3."""

from torch import Tensor

from qiren.quantum.circuit import Circuit

_ENTANGLERS = {"cnot": "cx", "cz": "cz"}


def to_qasm(circuit: Circuit, weights: Tensor) -> str:
    """One circuit as OpenQASM 3 text, with its angles as inputs.

    Qubit j is q[j], and is measured into c[j].
    """
    # Padded, because Qiskit binds a list of values in the alphabetical order of their names.
    digits = len(str(circuit.qubits - 1))
    inputs = [f"h{qubit:0{digits}}" for qubit in range(circuit.qubits)]
    lines = ["OPENQASM 3.0;", 'include "stdgates.inc";']
    lines += [f"input float[64] {name};" for name in inputs]
    lines += [f"qubit[{circuit.qubits}] q;", f"bit[{circuit.qubits}] c;"]
    for name, qubits, place in circuit.gates():
        operands = ", ".join(f"q[{qubit}]" for qubit in qubits)
        if name == "rot":
            turns = zip(("rz", "ry", "rz"), weights[place].tolist(), strict=True)
            lines += [f"{gate}({angle!r}) {operands};" for gate, angle in turns]
        elif name == "upload":
            lines.append(f"rz({inputs[qubits[0]]}) {operands};")
        else:
            lines.append(f"{_ENTANGLERS[name]} {operands};")
    return "\n".join([*lines, "c = measure q;", ""])
