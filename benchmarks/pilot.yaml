# Two short pre-trainings of equal length, fine-tuned on the suite's sites. experiments.yaml has their commands.
format_version: 2
title: The broad pre-training images against the narrow ones
caveat: The fine-tuning was developed on these external scores.
metric: auroc
seeds: [0]
seeds_draw_splits: true
data:
  acrima: {source: acrima, tested_on: [hygd]}
  hygd: {source: hygd, tested_on: [acrima]}
  busi: {source: busi, tested_on: [poland]}
  poland: {source: poland, tested_on: [busi]}
  tecom: {source: tecom, tested_on: [cellavision]}
  cellavision: {source: cellavision, tested_on: [tecom]}
settings: {recipe: robust, img_size: 96, steps: 300}
arms:
  broad: {init: ../pilot-broad}
  narrow: {init: ../pilot-narrow}
