# Result: 92.34% on Fashion-MNIST with a nano model, in 3 minutes on one core (docs/results.md).
# For short runs. It was the first default, and a study that names no recipe takes it.
# Source: our own, tuned on the validation part of Fashion-MNIST.
format_version: 1
batch_size: 128
optimizer: muon
lr: 2e-2
schedule: linear
warmup_epochs: 1
weight_decay: 0.05
label_smoothing: 0.1
translate: 0.05
