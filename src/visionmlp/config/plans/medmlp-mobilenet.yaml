# Add --data imagenet=DIR, a folder that holds train and val.
format_version: 2
title: MedMLP against MobileNetV2
notes: >-
  MedMLP is our reconstruction. The supplement gives this comparison's recipe, in section C.1, but neither its figures
  nor its models' sizes.
metric: top1_accuracy
settings: {recipe: medmlp, model: medmlp_b0, img_size: 224, resize: crop}
data:
  imagenet: {expect: imagenet}
arms:
  medmlp: {title: MedMLP}
  mobilenetv2_100: {title: MobileNetV2, model: mobilenetv2_100}
  mobilenetv2_140: {title: MobileNetV2 at width 1.4, model: mobilenetv2_140}
