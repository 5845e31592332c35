"""A function for each operator, under the name that `operators.current_name` gives it."""

from regraft.core.op_tables import import_modules
from regraft.formats.mxnet import mxnet_op
from regraft.formats.mxnet.symbol import HINTS

mxnet_op.ignore(HINTS)
mxnet_op.ignore("num_args|forward_stype|sparse_grad")
mxnet_op.ignore(".*", *"BlockGrad Flatten _copy ones_like relu sigmoid zeros_like".split())  # these have no settings
import_modules(__name__)
