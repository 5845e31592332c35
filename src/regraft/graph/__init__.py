"""The common graph: how it is built, and the passes over it."""
