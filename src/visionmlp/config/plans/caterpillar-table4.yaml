# Add --data mini-imagenet=DIR, or leave it out with --datasets cifar10 cifar100 fashion.
format_version: 2
title: "Caterpillar, Table 4: the length of the shift"
metric: top1_accuracy
settings: {recipe: caterpillar, model: caterpillar_t}
data:
  mini-imagenet: {img_size: 84, expect: mini-imagenet}
  cifar10: {source: cifar10, img_size: 32, expect: cifar10}
  cifar100: {source: cifar100, img_size: 32, expect: cifar100}
  fashion: {source: fashion-mnist, img_size: 28, channels: 3, expect: fashion-mnist}
arms:
  shift-0:
    title: Shift 0
    model_args: {shift: 0}
    paper: {mini-imagenet: 76.71, cifar10: 95.84, cifar100: 81.12, fashion: 95.22}
  shift-1:
    title: Shift 1 (default)
    model_args: {shift: 1}
    paper: {mini-imagenet: 78.16, cifar10: 97.10, cifar100: 83.86, fashion: 95.72}
  shift-2:
    title: Shift 2
    model_args: {shift: 2}
    paper: {mini-imagenet: 76.29, cifar10: 96.17, cifar100: 82.04, fashion: 95.26}
