"""OpenCV's side of benchmarks/darknet.py: CFG WEIGHTS IMAGE BOXES. It saves the boxes, and prints a pass's seconds."""

import statistics
import sys
import timeit

import cv2
import numpy as np

cfg, weights, image, boxes = sys.argv[1:]
net, x = cv2.dnn.readNetFromDarknet(cfg, weights), np.load(image)


def forward():
    net.setInput(x)
    return net.forward(net.getUnconnectedOutLayersNames())


np.save(boxes, np.concatenate(forward())[:, :4])
print(statistics.median(timeit.repeat(forward, number=1, repeat=9)))
