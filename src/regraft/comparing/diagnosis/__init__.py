"""Find a cause by experiment: make a known mistake in the source, and see whether the port's values come out.

`causes` chooses the steps to experiment on, and `faults` offers the mistakes that fit each step, as trials.
`experiments` runs a trial within a `budget`, and `trial_results` follows it through the later steps. `proof` keeps the
trial that explains the most, and only if it holds on fresh inputs too.
"""
