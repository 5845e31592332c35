"""ONNX's ops in terms of ND4J's, a file for each family."""
