# The paper's eyes are not public. Add --data internal=SRC external=SRC, or --data SHEET --leave-one-site-out.
format_version: 2
title: MedMLP against ResNet-50 at other sites
caveat: Not on the paper's eyes, which are private.
notes: >-
  MedMLP is our reconstruction. The paper's figures are means over its own private sets: 4,715 eyes of three studies,
  split 7:1:2, and 250 external eyes. Its supplement does not say how they were trained; B0 and the batch size are ours.
settings: {recipe: medmlp, model: medmlp_b0, img_size: 224, batch_size: 64}
data:
  internal: {expect: {images: 3300, classes: 2, about: "Any labelled eyes of one or more sites."}}
  external: {role: external}
arms:
  medmlp: {title: MedMLP, paper: {mean: 79.2}}
  resnet50: {title: ResNet-50, model: resnet50, paper: {mean: 66}}
