"""Tell an optimiser's state from a model's weights, by the names that the frameworks give it."""

import re

_SLOT = re.compile(
    r"""
    /(Adam|AdamW|AdaMax|Adamax|Nadam|Momentum|RMSProp|Adagrad|AdagradDA|ProximalAdagrad|Adadelta|Ftrl|Adafactor)
        (_\d+)?(:0)?$                                    # TensorFlow 1
    | /adam_[mv](:0)?$                                   # BERT's optimiser
    | (^|/)(beta[12]_power|global_step)(_\d+)?(:0)?$
    | /\.OPTIMIZER_SLOT/                                 # TensorFlow 2
    | (^|[/.])(\w*_)?optimi[sz]er(_\w+)?[/.]             # Keras, TensorFlow 2 and PyTorch
    | (^|\.)state\.\d+\.(exp_avg|exp_avg_sq|max_exp_avg_sq|momentum_buffer|square_avg|step)$
    """,
    re.VERBOSE,
)


def is_optimiser_state(name: str) -> bool:
    return _SLOT.search(name) is not None
