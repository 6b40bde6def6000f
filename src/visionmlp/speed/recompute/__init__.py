"""A backward pass that saves the results of matrix products, and computes norms, GELU and shifts again.

Each half or third of a block is a norm followed by a branch that treats every image alone. `function` runs such a
pair, and `norms` and `branches` hold the derivatives.
"""
