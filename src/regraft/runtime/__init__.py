"""Run graphs in ONNX Runtime and prepare what is fed to them. Trace a graph, a function or a live module."""
