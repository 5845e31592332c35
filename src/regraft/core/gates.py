"""The order in which a recurrent layer's weights hold its gates, written with one letter for each gate.

LSTM       i input, f forget, g candidate, o output
GRU        z update, r reset, n candidate
plain RNN  h hidden state
"""

ONNX_GATES = {"LSTM": "iofg", "GRU": "zrn", "RNN": "h"}
PYTORCH_GATES = {"LSTM": "ifgo", "GRU": "rzn", "RNN": "h"}


def gate_order(stored: str, wanted: str) -> tuple[int, ...]:
    """For each wanted gate, its place among the stored ones: `gate_order("ifgo", "iofg")` is (0, 3, 1, 2)."""
    assert sorted(stored) == sorted(wanted), (stored, wanted)
    return tuple(stored.index(gate) for gate in wanted)
