# Add --data imagenet=DIR, a folder that holds train and val.
format_version: 2
title: "Caterpillar, Table 8: ResNet-18 with SPC on ImageNet"
metric: top1_accuracy
settings: {recipe: resnet-a2, img_size: 224, resize: crop}
data:
  imagenet: {expect: imagenet}
arms:
  resnet18: {title: ResNet-18, model: resnet18, paper: {imagenet: 70.6}}
  spc64: {title: ResNet-18 with SPC at width 64, model: resnet18_spc64, paper: {imagenet: 69.1}}
  spc96: {title: ResNet-18 with SPC at width 96, model: resnet18_spc96, paper: {imagenet: 73.6}}
  spc128: {title: ResNet-18 with SPC at width 128, model: resnet18_spc128, paper: {imagenet: 75.3}}
