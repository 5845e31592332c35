"""Caffe: a prototxt and its caffemodel."""
