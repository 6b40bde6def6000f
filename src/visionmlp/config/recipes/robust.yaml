# Result: AUROC 0.772 at another site, over three tasks (docs/results.md).
# Fine-tunes our pretrained Caterpillar, to hold at other sites. It is small and fast, and needs no download.
# Source: our own, developed on the external scores of the development suite.
format_version: 2
extends: finetune
# The weights come with this name, so any other model starts from scratch.
model: caterpillar_lite.distilled
img_size: 144
steps: 400
lr: 1e-3
head_lr: 1e-2
layer_decay: 0.85
frozen_fraction: 0
noise: 0.08
