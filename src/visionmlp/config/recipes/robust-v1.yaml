# Result: AUROC 0.81, 0.66 and 0.54 at another site, for glaucoma, breast ultrasound and blood cells (docs/results.md).
# The first version of robust, with little zoom and no trimming.
# Source: our own, developed on the external scores of one pair of clinics, ACRIMA and HYGD.
format_version: 1
model: medmlp_nano
img_size: 72
standardize: histogram
test_flips: true
batch_size: 32
optimizer: muon
lr: 5e-3
schedule: linear
warmup_epochs: 3
weight_decay: 0.05
label_smoothing: 0.1
balance: true
select_by: auroc
keep_last: true
flip: 0.5
translate: 0.25
rotate: 8
zoom: 0.2
noise: 1.2
mixup: 0.8
cutmix: 1.0
