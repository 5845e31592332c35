"""What can be done to a weight, as values. Each checks shapes at once, and leaves the tensor's values for later.

A transform is a step of recipes, and its fields are that step's parameters. One that loses nothing is `Invertible`:
given the shape that it is applied to, `inverse` is the transform that undoes it.

>>> inverse([Transpose((3, 2, 0, 1)), Reshape((8, -1))], (3, 3, 2, 8))
(Reshape(shape=(8, 2, 3, 3)), Transpose(axes=(2, 3, 1, 0)))
"""

from regraft.core.transforms.arithmetic import Add, Cast, Divide, Inflate, Magnitude, Ratio, Scale, Sum, WeightNorm
from regraft.core.transforms.base import STEPS, Invertible, Join, Shape, Steps, Transform, Unary, applied, inverse
from regraft.core.transforms.formula import Compute
from regraft.core.transforms.layout import Concat, Flip, Pad, Reorder, Reshape, Slice, Split, Stack, Transpose
from regraft.core.transforms.nesting import Only
from regraft.core.transforms.rearrange import Rearrange

__all__ = ["STEPS", "Invertible", "Join", "Shape", "Steps", "Transform", "Unary", "applied", "inverse"]
__all__ += ["Concat", "Flip", "Only", "Pad", "Rearrange", "Reorder", "Reshape", "Slice", "Split", "Stack", "Transpose"]
__all__ += ["Add", "Cast", "Compute", "Divide", "Inflate", "Magnitude", "Ratio", "Scale", "Sum", "WeightNorm"]
