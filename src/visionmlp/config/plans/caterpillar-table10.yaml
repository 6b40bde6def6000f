# Add --data imagenet=DIR mini-imagenet=DIR resisc45=DIR chest-xray=DIR, or choose data sets with --datasets.
# In place of ImageNet, --trained pretraining=MODEL takes a trained model, such as an imported checkpoint.
format_version: 2
title: "Caterpillar, Table 10: transfer from ImageNet against direct training"
notes: >-
  The paper's figure for pre-training is from its Table 2. Transfer trains every layer here, while the authors' script
  trains the head alone: --arms transfer --fine-tune head with --trained pretraining=MODEL follows it.
metric: top1_accuracy
settings: {recipe: caterpillar, model: caterpillar_t, img_size: 224, resize: crop, channels: 3}
data:
  imagenet: {role: pretraining, expect: imagenet}
  mini-imagenet: {expect: mini-imagenet}
  cifar10: {source: cifar10, expect: cifar10}
  cifar100: {source: cifar100, expect: cifar100}
  fashion: {source: fashion-mnist, expect: fashion-mnist}
  resisc45: {expect: resisc45}
  chest-xray: {expect: chest-xray}
arms:
  pretraining:
    title: Pre-training
    data: [imagenet]
    recipe: caterpillar-imagenet
    paper: {imagenet: 82.4}
  transfer:
    title: Transfer
    init_from: pretraining
    recipe: transfer
    paper: {mini-imagenet: 95.14, cifar10: 98.31, cifar100: 89.30, fashion: 95.57, resisc45: 97.27, chest-xray: 93.97}
  direct:
    title: Direct
    paper: {mini-imagenet: 86.98, cifar10: 97.60, cifar100: 84.67, fashion: 96.13, resisc45: 97.35, chest-xray: 94.29}
