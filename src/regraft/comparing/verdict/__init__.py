"""Decide whether a port agrees, differs or cannot be judged.

`verification` tries each binding of the inputs as a `comparison`. The `first_draw` is traced on both sides, and
`trace_verdict` places and diagnoses every fault in those traces. If there is none, `further_draws` tries other scales,
batches and sizes, until `output_evidence` shows that each output could have differed. `input_layout` catches a port
that exchanges batch and time, and `dumps` judges one that is only saved activations.
"""
