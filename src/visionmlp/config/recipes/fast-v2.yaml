# Result: 92.32% on Fashion-MNIST with a nano model, in 3 minutes on one core (docs/results.md).
# The default: the most accuracy from a short run. It is fast with Nesterov's momentum.
# Source: our own, tuned on the validation part of CIFAR-10.
format_version: 1
extends: fast
optimizer: nmuon
