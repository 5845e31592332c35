"""Choose the inputs that both sides are run on. The inputs of one run are a *draw*.

`input_links` binds each input of the port to one of the source, in each layout that might be the port's.
`input_sizes` chooses the dynamic sizes. `input_roles` reads from the graph what an input is for (tokens, a mask,
pixels), so that `draws` can make noise that is valid there. `variants` and `rows` make further draws from a given one.
"""
