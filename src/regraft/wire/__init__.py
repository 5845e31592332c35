"""Encodings that several formats share: protocol buffers, FlatBuffers, pickles, zip, HDF5 and safetensors."""
