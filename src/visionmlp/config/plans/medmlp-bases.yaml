# Add --data imagenet=DIR, a folder that holds train and val.
# With a group for every position, one base and two give the same weights. So these models have 4 groups an axis.
format_version: 2
title: "MedMLP: the number of bases"
notes: >-
  MedMLP is our reconstruction. Section A of the supplement chooses two bases, and prints no figures. The numbers that
  are tried here, and the limit on the groups, are ours.
metric: top1_accuracy
settings: {recipe: medmlp, model: medmlp_b0, img_size: 224, resize: crop}
data:
  imagenet: {expect: imagenet}
arms:
  bases-1: {title: 1 base, model_args: {bases: 1, groups: 4}}
  bases-2: {title: 2 bases (default), model_args: {bases: 2, groups: 4}}
  bases-3: {title: 3 bases, model_args: {bases: 3, groups: 4}}
  bases-4: {title: 4 bases, model_args: {bases: 4, groups: 4}}
