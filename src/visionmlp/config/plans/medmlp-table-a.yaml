# Add --data imagenet=DIR, a folder that holds train and val.
# For the table's second column, run it again with --metric real_accuracy --real-labels real.json: nothing is retrained.
format_version: 2
title: "MedMLP, Table A: MLPs on ImageNet"
notes: >-
  MedMLP is our reconstruction. The paper gives "ViP (scaled)" only by its size, 6.7M, so it has no arm (paper: 70.3,
  ReaL 78.4). For gMLP-tiny16 it prints 76.4, where the Caterpillar paper cites 72.3.
metric: top1_accuracy
settings: {recipe: medmlp-augmented, img_size: 224, resize: crop, ema_decay: 0.99996}
data:
  imagenet: {expect: imagenet}
arms:
  medmlp_b0: {title: MedMLP-B0, model: medmlp_b0, paper: {imagenet: {top1_accuracy: 74.3, real_accuracy: 81.6}}}
  gmlp_ti16: {title: gMLP-tiny16, model: gmlp_ti16_224, paper: {imagenet: 76.4}}
  medmlp_b1: {title: MedMLP-B1, model: medmlp_b1, paper: {imagenet: {top1_accuracy: 76.2, real_accuracy: 83.0}}}
  mixer_b16: {title: Mixer-B/16, model: mixer_b16_224, paper: {imagenet: {top1_accuracy: 76.4, real_accuracy: 82.0}}}
  resmlp_12: {title: ResMLP-S12, model: resmlp_12_224, paper: {imagenet: {top1_accuracy: 76.2, real_accuracy: 83.5}}}
  medmlp_b2: {title: MedMLP-B2, model: medmlp_b2, paper: {imagenet: {top1_accuracy: 78.3, real_accuracy: 84.8}}}
