# Three of the Caterpillar paper's ablations, small enough for one CPU core. They share the first arm.
format_version: 2
title: Caterpillar's ablations on a nano model
caveat: "Scaled down: a narrowed caterpillar_nano and the recipe fast, where the paper trains Caterpillar-T for 300 epochs."
notes: >-
  The paper's figures are from its Tables 4 and 6, and for depthwise convolution from sMLPNet-T in Table 1.
  It shows identity only as feature maps, in Figure 5. Depth-wise SPC is ours: the paper names it as future work,
  and gives neither a formula nor a figure.
metric: top1_accuracy
seeds: [0, 1, 2]
seeds_draw_splits: true
settings:
  recipe: fast
  optimizer: muon
  model: caterpillar_nano
  model_args: {widths: [32, 64], depths: [1, 2]}
  epochs: 3
data:
  fashion: {source: fashion-mnist, expect: fashion-mnist}
arms:
  default: {title: "SPC, shift 1 (default)", paper: {fashion: 95.72}}
  shift-0: {title: Shift 0, model_args: {shift: 0}, paper: {fashion: 95.22}}
  shift-2: {title: Shift 2, model_args: {shift: 2}, paper: {fashion: 95.26}}
  reduce-concat: {title: Reduce+Concat, model_args: {merge: reduce_concat}, paper: {fashion: 95.72}}
  concat-fuse: {title: Concat+Fuse, model_args: {merge: concat_fuse}, paper: {fashion: 95.45}}
  sum-fuse: {title: Sum+Fuse, model_args: {merge: sum_fuse}, paper: {fashion: 95.28}}
  sum: {title: Sum, model_args: {merge: sum}, paper: {fashion: 95.34}}
  dwconv: {title: Depthwise convolution, model_args: {local: dwconv}, paper: {fashion: 95.53}}
  identity: {title: Identity, model_args: {local: identity}}
  depthwise-spc: {title: Depth-wise SPC (ours), model_args: {merge: depthwise}}
