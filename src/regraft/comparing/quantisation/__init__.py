"""Compare a float side with a quantised one.

`dequantised_trace` turns the quantised side's levels into real numbers. `quantised_pairing` then takes the place of the
usual pairing, and allows each layer the noise that its own levels must cause. `quantised_ends` is for a port
whose inputs and outputs are levels themselves.
"""
