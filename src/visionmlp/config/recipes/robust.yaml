# For a model that will be used at other sites than it was trained at.
# Source: our own, developed on the external scores of one pair of clinics, ACRIMA and HYGD.
# Run by us: yes. docs/results.md has the figures.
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
