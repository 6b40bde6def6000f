# Result: 92.32% on Fashion-MNIST with a nano model, in 3 minutes on one core (docs/results.md).
# The most accuracy from a short run from scratch.
# Source: our own, tuned on the validation parts of Fashion-MNIST and CIFAR-10.
format_version: 2
batch_size: 128
optimizer: nmuon
lr: 2e-2
schedule: linear
warmup_epochs: 1
weight_decay: 0.05
label_smoothing: 0.1
translate: 0.05
