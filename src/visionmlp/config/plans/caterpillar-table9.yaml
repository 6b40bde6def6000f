# Add --data mini-imagenet=DIR, or leave it out with --datasets cifar10 cifar100 fashion.
format_version: 2
title: "Caterpillar, Table 9: ResNet-18 with SPC on small images"
notes: >-
  ResNet-18 is timm's with a 3×3 stem, which differs a little from the authors'. The small-image stem of the SPC models
  is our choice, since the paper gives none.
metric: top1_accuracy
settings: {recipe: resnet-a2}
data:
  mini-imagenet: {img_size: 84, expect: mini-imagenet}
  cifar10: {source: cifar10, img_size: 32, expect: cifar10}
  cifar100: {source: cifar100, img_size: 32, expect: cifar100}
  fashion: {source: fashion-mnist, img_size: 28, channels: 3, expect: fashion-mnist}
arms:
  resnet18:
    title: ResNet-18
    model: resnet18
    paper: {mini-imagenet: 70.95, cifar10: 95.54, cifar100: 77.66, fashion: 95.11}
  spc64:
    title: ResNet-18 with SPC at width 64
    model: resnet18_spc64
    paper: {mini-imagenet: 70.10, cifar10: 94.52, cifar100: 76.19, fashion: 94.90}
  spc96:
    title: ResNet-18 with SPC at width 96
    model: resnet18_spc96
    paper: {mini-imagenet: 71.88, cifar10: 95.72, cifar100: 78.35, fashion: 95.33}
  spc128:
    title: ResNet-18 with SPC at width 128
    model: resnet18_spc128
    paper: {mini-imagenet: 73.24, cifar10: 95.84, cifar100: 79.77, fashion: 95.54}
