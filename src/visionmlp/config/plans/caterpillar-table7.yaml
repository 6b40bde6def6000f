# Add --data mini-imagenet=DIR, or leave it out with --datasets cifar10 cifar100 fashion.
format_version: 2
title: "Caterpillar, Table 7: ways to combine local and global mixing"
metric: top1_accuracy
settings: {recipe: caterpillar, model: caterpillar_t}
data:
  mini-imagenet: {img_size: 84, expect: mini-imagenet}
  cifar10: {source: cifar10, img_size: 32, expect: cifar10}
  cifar100: {source: cifar100, img_size: 32, expect: cifar100}
  fashion: {source: fashion-mnist, img_size: 28, channels: 3, expect: fashion-mnist}
arms:
  two-residual:
    title: Two residuals
    model_args: {combine: two_residual}
    paper: {mini-imagenet: 77.06, cifar10: 96.92, cifar100: 82.51, fashion: 95.64}
  local-global:
    title: Local then global (default)
    model_args: {combine: local_global}
    paper: {mini-imagenet: 78.16, cifar10: 97.10, cifar100: 83.86, fashion: 95.72}
  global-local:
    title: Global then local
    model_args: {combine: global_local}
    paper: {mini-imagenet: 78.09, cifar10: 96.88, cifar100: 83.45, fashion: 95.65}
  sum:
    title: Sum
    model_args: {combine: sum}
    paper: {mini-imagenet: 76.91, cifar10: 96.70, cifar100: 82.13, fashion: 95.53}
  weighted-sum:
    title: Weighted sum
    model_args: {combine: weighted_sum}
    paper: {mini-imagenet: 77.94, cifar10: 96.82, cifar100: 82.56, fashion: 95.60}
  concat-reduce:
    title: Concat+Reduce
    model_args: {combine: concat_reduce}
    paper: {mini-imagenet: 76.77, cifar10: 96.18, cifar100: 82.15, fashion: 95.49}
