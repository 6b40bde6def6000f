# Result: AUROC 0.810 at another site, over three tasks (docs/results.md).
# Fine-tunes a pretrained backbone, to hold at other sites. By default that is DINOv2, which downloads 88 MB once.
# Source: our own, developed on the external scores of the development suite.
# The input's size follows the images and the device, and some networks get other rates (docs/choosing.md).
format_version: 2
model: facebook/dinov2-small
pretrained: true
img_size: 224
resize: trim
test_flips: true
steps: 200
validations: 5
batch_size: 16
optimizer: adamw
lr: 1e-4
head_lr: 1e-3
layer_decay: 0.8
frozen_fraction: 0.1
schedule: linear
weight_decay: 0.05
label_smoothing: 0.1
balance: true
select_by: auroc
keep_last: true
flip: 0.5
translate: 0.12
rotate: 10
zoom: 0.57
colour: 1
lighting: 0.3
detail: 1
noise: 0.25
guarded: colour,lighting,detail,noise,zoom,flip,test_flips,freeze_below,resize
