# The default: the most accuracy from a short run. It is fast with Nesterov's momentum.
# Source: our own, tuned on the validation part of CIFAR-10.
# Run by us: yes. docs/results.md has the figures.
format_version: 1
extends: fast
optimizer: nmuon
