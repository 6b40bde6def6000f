# Add --data imagenet=DIR internal=SRC external=SRC. In place of ImageNet, --trained pretraining=MODEL takes a model.
format_version: 2
title: "MedMLP: pre-training on natural images against none"
caveat: Not on the paper's eyes, which are private.
notes: >-
  MedMLP is our reconstruction. Table D of the supplement has this title, but only repeats two rows of Table A, so the
  paper has no figure but that of the pre-training. The fine-tuning recipe and the batch size are ours.
metric: top1_accuracy
settings: {recipe: medmlp, model: medmlp_b0, img_size: 224, resize: squash, channels: 3}
data:
  imagenet: {role: pretraining, resize: crop, expect: imagenet}
  internal: {expect: {images: 3300, classes: 2, about: "Any labelled eyes of one or more sites."}}
  external: {role: external}
arms:
  pretraining:
    title: Pre-training
    data: [imagenet]
    recipe: medmlp-augmented
    ema_decay: 0.99996
    paper: {imagenet: 74.3}
  pretrained: {title: Pre-trained, init_from: pretraining, epochs: 30, batch_size: 64}
  direct: {title: Not pre-trained, batch_size: 64}
