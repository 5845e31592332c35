"""Encodings that several formats share: protocol buffers, tables, pickles, FlatBuffers."""
