# Add --data mini-imagenet=DIR, or leave it out with --datasets cifar10 cifar100 fashion.
format_version: 2
title: "Caterpillar, Table 6: ways to mix the neighbours"
metric: top1_accuracy
settings: {recipe: caterpillar, model: caterpillar_t}
data:
  mini-imagenet: {img_size: 84, expect: mini-imagenet}
  cifar10: {source: cifar10, img_size: 32, expect: cifar10}
  cifar100: {source: cifar100, img_size: 32, expect: cifar100}
  fashion: {source: fashion-mnist, img_size: 28, channels: 3, expect: fashion-mnist}
arms:
  reduce-concat-fuse:
    title: Reduce+Concat+Fuse (default)
    model_args: {merge: reduce_concat_fuse}
    paper: {mini-imagenet: 78.16, cifar10: 97.10, cifar100: 83.86, fashion: 95.72}
  reduce-concat:
    title: Reduce+Concat
    model_args: {merge: reduce_concat}
    paper: {mini-imagenet: 77.72, cifar10: 97.02, cifar100: 83.26, fashion: 95.72}
  concat-fuse:
    title: Concat+Fuse
    model_args: {merge: concat_fuse}
    paper: {mini-imagenet: 78.37, cifar10: 97.06, cifar100: 83.94, fashion: 95.45}
  sum-fuse:
    title: Sum+Fuse
    model_args: {merge: sum_fuse}
    paper: {mini-imagenet: 76.14, cifar10: 96.16, cifar100: 80.88, fashion: 95.28}
  sum:
    title: Sum
    model_args: {merge: sum}
    paper: {mini-imagenet: 74.81, cifar10: 95.33, cifar100: 75.48, fashion: 95.34}
