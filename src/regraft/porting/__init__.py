"""Find which weights of a source belong where in a live module, by following and running both.

`layer_finder` reads each trace as `layers` with weights, in one form however they are written, and `branches` divides a
layer's channels by where they go. `cells` finds recurrent layers that are written out, and `folding` offers a BatchNorm
as part of the kernel before it.

`search` walks the target in the order in which it runs. For each layer, `candidates` finds the source's layers that
read the same values, and `options` lists the `matches` with them. Parallel branches are judged where they join.

The matches then become a recipe's steps. `addresses` numbers the source's values, and follows the numbers to their
places in the target. `index_steps` and `expressions` find the steps that move them there, and `transfers` puts those
together. `rounds` repeats all that where a network routes its input, and `mapping` adds `guesses` for what is left.
"""
