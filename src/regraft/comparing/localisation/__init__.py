"""Name the layer that is at fault on each side: the first whose inputs agree and whose output does not.

`reconvergence` seeks a later pair of tensors after which the two sides agree again, and `fault_sites` walks back from
that pair to the first layer. If the sides never meet again, `divergence` places the fault from the outputs, or refuses.
`faded_faults` finds a wrong layer after which the two sides are within the tolerance again.
"""
