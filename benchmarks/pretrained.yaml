# The recipe of the weights in the package. Their cards have the commands.
format_version: 2
extends: pretrain
img_size: 96
# A step's cost grows with its pixels, so large sizes are rare.
train_sizes: [64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64, 64,
              96, 96, 96, 96, 96, 96, 96, 96, 128, 192]
epochs: 29
batch_size: 192
micro_batch_size: 48
lr: 6e-3
balance: true
precision: bf16
