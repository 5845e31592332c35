"""The peers' side of benchmarks/caffe.py: JOB PROTOTXT CAFFEMODEL [FILE]...

make     real Caffe writes the caffemodel, from the prototxt's fillers
npz      pycaffe writes the weights to FILE
caffe    time a forward pass on the first FILE, save its result in the second, and print the seconds
opencv   the same with OpenCV
"""

import statistics
import sys
import timeit

import numpy as np

del sys.path[0]  # or else `import caffe` would find caffe.py beside this file


def timed(forward, given, result):
    x = np.load(given)
    np.save(result, forward(x))
    print(statistics.median(timeit.repeat(lambda: forward(x), number=1, repeat=9)))


def opencv(prototxt, weights, *files):
    import cv2

    net = cv2.dnn.readNetFromCaffe(prototxt, weights)

    def forward(x):
        net.setInput(x)
        return net.forward()

    timed(forward, *files)


def pycaffe(job, prototxt, weights, *files):
    import caffe

    if job == "make":
        caffe.set_random_seed(0)
        caffe.Net(prototxt, caffe.TEST).save(weights)
        return
    net = caffe.Net(prototxt, caffe.TEST, weights=weights)
    if job == "npz":
        np.savez(files[0], **{f"{name}/{i}": b.data for name, blobs in net.params.items() for i, b in enumerate(blobs)})
    else:
        timed(lambda x: net.forward(data=x)["prob"], *files)


if sys.argv[1] == "opencv":
    opencv(*sys.argv[2:])
else:
    pycaffe(*sys.argv[1:])
