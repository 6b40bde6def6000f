# Add --data imagenet=DIR, a folder that holds train and val.
format_version: 2
title: "MedMLP, Table C: four sizes on ImageNet"
notes: MedMLP is our reconstruction. The widths and depths of B1 to B3 are ours, chosen to meet the printed sizes.
metric: top1_accuracy
settings: {recipe: medmlp-augmented, img_size: 224, resize: crop, ema_decay: 0.99996}
data:
  imagenet: {expect: imagenet}
arms:
  medmlp_b0: {title: MedMLP-B0, model: medmlp_b0, paper: {imagenet: 74.3}}
  medmlp_b1: {title: MedMLP-B1, model: medmlp_b1, paper: {imagenet: 76.2}}
  medmlp_b2: {title: MedMLP-B2, model: medmlp_b2, paper: {imagenet: 78.3}}
  medmlp_b3: {title: MedMLP-B3, model: medmlp_b3, paper: {imagenet: 81.1}}
