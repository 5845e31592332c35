"""One function for each ONNX op, in a file for its family. See `translator.translates`."""
