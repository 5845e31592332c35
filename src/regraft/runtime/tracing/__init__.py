"""Run a model once and keep every tensor, in one form whatever the model is.

A `trace` is a `step_graph` of ONNX ops with the values of one run, and can run any step again on other values
(`step_runner`). `tracers` make traces of a graph (`traced_graph`) or of a function (`calls`), and `runtime.recording`
makes them of a live module. `measures` says how far apart two tensors are.
"""
