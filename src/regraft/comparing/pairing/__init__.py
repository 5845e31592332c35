"""Pair the tensors of two traces by their values, never by their names.

`paired_traces` holds the pairs, and `tensor_pairing` finds them, by looking each tensor of the source up in a
`tensor_index` of the port's. The tolerance comes from the `precision` of the path to the tensor, and `rounding`
measures whether a larger error is still innocent. `outputs` are held to more: shared names bind, and each of the
`output_parts` is judged on its own scale. Agreement counts only where the values could have differed (`saturation`,
`selections`). Past a fault nothing agrees, and `correlation` pairs what is still alike.
"""
