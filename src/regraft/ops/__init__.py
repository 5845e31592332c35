"""The vocabulary that every format lowers to: plain functions that build a layer, and know of no source's nodes.

A lowering reads its node's attributes, and calls one of these. What only one framework does stays in its own folder.
"""
