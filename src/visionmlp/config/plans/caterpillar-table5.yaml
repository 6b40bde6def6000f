# Add --data mini-imagenet=DIR, or leave it out with --datasets cifar10 cifar100 fashion.
format_version: 2
title: "Caterpillar, Table 5: padding"
metric: top1_accuracy
settings: {recipe: caterpillar, model: caterpillar_t}
data:
  mini-imagenet: {img_size: 84, expect: mini-imagenet}
  cifar10: {source: cifar10, img_size: 32, expect: cifar10}
  cifar100: {source: cifar100, img_size: 32, expect: cifar100}
  fashion: {source: fashion-mnist, img_size: 28, channels: 3, expect: fashion-mnist}
arms:
  zeros:
    title: Zero (default)
    model_args: {padding: zeros}
    paper: {mini-imagenet: 78.16, cifar10: 97.10, cifar100: 83.86, fashion: 95.72}
  replicate:
    title: Replicated
    model_args: {padding: replicate}
    paper: {mini-imagenet: 78.13, cifar10: 96.88, cifar100: 83.35, fashion: 95.41}
  circular:
    title: Circular
    model_args: {padding: circular}
    paper: {mini-imagenet: 78.08, cifar10: 96.81, cifar100: 83.40, fashion: 95.45}
  reflect:
    title: Reflect
    model_args: {padding: reflect}
    paper: {mini-imagenet: 77.76, cifar10: 96.89, cifar100: 83.33, fashion: 95.40}
