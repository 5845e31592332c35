"""Run graphs in ONNX Runtime, and prepare what is fed to them."""
