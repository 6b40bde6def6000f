# Add --data mini-imagenet=DIR, or leave it out with --datasets cifar10 cifar100 fashion.
format_version: 2
title: "Caterpillar, Table 3: the number of shift directions"
notes: >-
  Every direction shifts as the paper says. In the authors' code, the models with 8 and 9 directions leave the maps for
  up and down where they are.
metric: top1_accuracy
settings: {recipe: caterpillar, model: caterpillar_t}
data:
  mini-imagenet: {img_size: 84, expect: mini-imagenet}
  cifar10: {source: cifar10, img_size: 32, expect: cifar10}
  cifar100: {source: cifar100, img_size: 32, expect: cifar100}
  fashion: {source: fashion-mnist, img_size: 28, channels: 3, expect: fashion-mnist}
arms:
  directions-4:
    title: 4 directions (default)
    model_args: {directions: 4}
    paper: {mini-imagenet: 78.16, cifar10: 97.10, cifar100: 83.86, fashion: 95.72}
  directions-5:
    title: 5 directions
    model_args: {directions: 5}
    paper: {mini-imagenet: 78.04, cifar10: 96.93, cifar100: 83.55, fashion: 95.63}
  directions-8:
    title: 8 directions
    model_args: {directions: 8}
    paper: {mini-imagenet: 78.19, cifar10: 96.92, cifar100: 83.58, fashion: 95.57}
  directions-9:
    title: 9 directions
    model_args: {directions: 9}
    full_size_args: {width: 81}
    paper: {mini-imagenet: 77.92, cifar10: 96.82, cifar100: 83.60, fashion: 95.52}
