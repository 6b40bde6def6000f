# Every arm gets one seed before any gets the next, so --seeds 0 is a first third. --data cifar100=DIR takes your own copy.
format_version: 2
title: "Caterpillar's claims: ResNet-18 with SPC against convolutions"
caveat: "Scaled down: a quarter of every stage's width, for 25 epochs of the recipe fast, where the paper trains for 300."
notes: >-
  The paper's figures are from its Table 9. ResNet-18 is timm's with the authors' 3×3 stem and max-pool, and that stem keeps
  its 64 channels. The SPC models have no such pool, as their multiply-adds in Table 9 imply, so their maps have twice the
  side. All arms take the same steps on all 50,000 training images, and keep their last weights.
metric: top1_accuracy
seeds: [0, 1, 2]
settings:
  recipe: fast
  epochs: 25
  flip: 0.5
  translate: 0.125
  validation: false
data:
  cifar100: {source: cifar100, img_size: 32, expect: cifar100}
arms:
  resnet18: {title: ResNet-18, model: resnet18, model_args: {channels: [16, 32, 64, 128]}, paper: {cifar100: 77.66}}
  spc64: {title: With SPC, model: resnet18_spc64, model_args: {width: 16}, paper: {cifar100: 76.19}}
  spc96: {title: "With SPC, 1.5 times as wide", model: resnet18_spc96, model_args: {width: 24}, paper: {cifar100: 78.35}}
  spc128: {title: "With SPC, twice as wide", model: resnet18_spc128, model_args: {width: 32}, paper: {cifar100: 79.77}}
