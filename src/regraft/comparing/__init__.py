"""Compare two models: what their files hold (`files`, for `diff`), or what they compute (the rest, for `verify`).

`verify` works on traces, which `runtime.tracing` makes. Each stage imports only from those above it in this list:

    inputs        chooses the inputs that both sides are run on
    pairing       pairs the tensors of two traces by their values
    localisation  names the layer at which the pairs stop
    diagnosis     finds the cause there, by experiment
    report        puts the result into the user's names, and into HTML
    quantisation  pairs a float side with a quantised one
    verdict       drives the other stages; start reading at `verdict/verification.py`

`findings` holds the result. Throughout, `ours` is the source's and `theirs` is the port's.
"""
