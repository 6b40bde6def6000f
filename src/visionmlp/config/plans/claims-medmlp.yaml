# Add --data acrima=DIR hygd=DIR and so on, each with a folder for each class. --datasets acrima hygd runs one pair.
format_version: 2
title: "MedMLP's claims: against ResNet-50 and MobileNetV2 at another site"
caveat: Not on the paper's eyes, which are private. The full models learn from scratch, for about 540 steps at 128 px.
notes: >-
  MedMLP is our reconstruction. The paper has a mean accuracy over its own and other sites of 79.2% for MedMLP and 66% for
  ResNet-50, and no figure for MobileNetV2; --metric accuracy gives ours. On a site, all arms take the same steps and keep
  their last weights. Smaller sites get more epochs.
metric: auroc
seeds: [0, 1, 2]
settings: {recipe: medmlp, img_size: 128, channels: 3, batch_size: 32, validation: false}
data:
  acrima:
    tested_on: [hygd]
    epochs: 30
    expect:
      about: ACRIMA's 705 optic-disc crops, glaucoma or normal.
      images: 564
      classes: 2
      counts: {all: 705}
  hygd:
    tested_on: [acrima]
    epochs: 28
    expect:
      about: HYGD's 747 photographs, cropped to the optic disc, glaucoma or normal.
      images: 598
      classes: 2
      counts: {all: 747}
  busi:
    tested_on: [poland]
    epochs: 32
    exclude: normal
    expect:
      about: BUSI's 647 benign or malignant breast ultrasounds.
      images: 518
      classes: 2
      counts: {all: 647}
  poland:
    tested_on: [busi]
    epochs: 77
    exclude: normal
    expect:
      about: BrEaST's 252 benign or malignant breast ultrasounds.
      images: 202
      classes: 2
      counts: {all: 252}
  tecom:
    tested_on: [cellavision]
    epochs: 68
    exclude: basophil
    expect:
      about: Zheng et al.'s 299 white blood cells from Jiangxi Tecom, without the basophil.
      images: 239
      classes: 4
      counts: {all: 299}
  cellavision:
    tested_on: [tecom]
    epochs: 180
    exclude: basophil
    expect:
      about: Zheng et al.'s 97 white blood cells from CellaVision, without the basophils.
      images: 78
      classes: 4
      counts: {all: 97}
arms:
  medmlp: {title: MedMLP-B0, model: medmlp_b0}
  resnet50: {title: ResNet-50, model: resnet50}
  mobilenetv2: {title: MobileNetV2, model: mobilenetv2_100}
