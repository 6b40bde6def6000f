format_version: 1
model: medmlp_nano
model_args:
  widths: [2, 8]
  depths: [1, 1]
  stem_width: 2
  mlp_ratio: 1
init: null
pretrained: false
fine_tune: null
img_size: [6, 6]
train_sizes: []
channels: 4
bands: [1, 2, 4, 5]
show_bands: [4, 5, 1]
resize: squash
standardize: dataset
crop_fraction: null
intensity: null
test_flips: false
epochs: 3
time: null
min_steps: 0
batch_size: 8
seed: 0
optimizer: nmuon
lr: 0.02
min_lr: 0.0
schedule: linear
warmup_epochs: 1.0
warmup_lr: 0.0
weight_decay: 0.05
probe_penalty: 300.0
probe_features: last
clip_grad: 0.0
loss: cross_entropy
bce_threshold: 0.0
label_smoothing: 0.0
drop_path: 0.0
ema_decay: 0.0
balance: false
select_by: auroc
keep_last: false
positive_class: null
sensitivity: 0.6
specificity: null
precision: auto
crop_scale: 0.0
rand_augment: null
flip: 0.0
translate: 0.05
rotate: 0.0
zoom: 0.0
lighting: 0.0
noise: 0.0
erasing: 0.0
mixup: 0.0
cutmix: 0.0
repeats: 1
device: cpu
micro_batch_size: null
grad_checkpointing: false
compile: false
workers: null
checkpoint_every: 300s
tensorboard: false
