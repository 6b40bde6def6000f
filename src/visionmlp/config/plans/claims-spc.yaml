# Every arm gets one seed before any gets the next, so --seeds 0 is a first third. --data cifar100=DIR takes your own copy.
format_version: 2
title: "Caterpillar's claims: SPC against other local mixers, and its shift"
caveat: >-
  Scaled down: the paper's blocks, stem and four stages at width 24 with 7 blocks, for 20 epochs of the recipe fast, where
  the paper trains width 80 with 26 blocks for 300.
notes: >-
  The paper's figures are from its Table 4, and for depthwise convolution from sMLPNet-T in Table 1. It shows identity only
  as feature maps, in Figure 5. All arms take the same steps on all 50,000 training images, and keep their last weights.
metric: top1_accuracy
seeds: [0, 1, 2]
settings:
  recipe: fast
  epochs: 20
  flip: 0.5
  translate: 0.125
  validation: false
  model: caterpillar_t
  model_args: {width: 24, depths: [1, 2, 3, 1]}
data:
  cifar100: {source: cifar100, img_size: 32, expect: cifar100}
arms:
  spc: {title: "SPC, shift 1 (default)", paper: {cifar100: 83.86}}
  dwconv: {title: Depthwise convolution, model_args: {local: dwconv}, paper: {cifar100: 82.89}}
  identity: {title: Identity, model_args: {local: identity}}
  shift-0: {title: Shift 0, model_args: {shift: 0}, paper: {cifar100: 81.12}}
  shift-2: {title: Shift 2, model_args: {shift: 2}, paper: {cifar100: 82.04}}
