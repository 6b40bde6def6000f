# Add --data imagenet=DIR, a folder that holds train and val.
format_version: 2
title: "Caterpillar, Table 2: models on ImageNet"
notes: >-
  The paper cites its rivals' figures, and gives no recipes for them at this size. Each has its family's recipe from
  Table 14 here, whatever its size; gMLP and RegNetY have DeiT's. The paper labels the row of Hire-MLP-L as Hire-MLP-B.
metric: top1_accuracy
settings: {img_size: 224, resize: crop}
data:
  imagenet: {expect: imagenet}
arms:
  deit_tiny:
    title: DeiT-Ti
    model: deit_tiny_patch16_224
    recipe: deit
    paper: {imagenet: 72.2}
  gmlp_ti16:
    title: gMLP-Ti
    model: gmlp_ti16_224
    recipe: deit
    paper: {imagenet: 72.3}
  caterpillar_mi:
    title: Caterpillar-Mi
    model: caterpillar_mi
    recipe: caterpillar
    ema_decay: 0.99996
    paper: {imagenet: 76.3}
  resnet18:
    title: ResNet-18
    model: resnet18
    recipe: resnet-a2
    paper: {imagenet: 70.6}
  resmlp_12:
    title: ResMLP-S12
    model: resmlp_12_224
    recipe: resmlp
    paper: {imagenet: 76.6}
  hiremlp_t:
    title: Hire-MLP-Ti
    model: hiremlp_t
    recipe: hiremlp-tiny
    paper: {imagenet: 79.7}
  stripmlp_lt:
    title: Strip-MLP-T*
    model: stripmlp_lt
    recipe: stripmlp
    paper: {imagenet: 81.2}
  caterpillar_tx:
    title: Caterpillar-Tx
    model: caterpillar_tx
    recipe: caterpillar
    ema_decay: 0.99996
    paper: {imagenet: 80.9}
  resnet50:
    title: ResNet-50
    model: resnet50
    recipe: resnet-a2
    paper: {imagenet: 79.8}
  regnety_040:
    title: RegNetY-4G
    model: regnety_040
    recipe: deit
    paper: {imagenet: 80.0}
  deit_small:
    title: DeiT-S
    model: deit_small_patch16_224
    recipe: deit
    paper: {imagenet: 79.8}
  swin_tiny:
    title: Swin-T
    model: swin_tiny_patch4_window7_224
    recipe: swin
    paper: {imagenet: 81.3}
  resmlp_24:
    title: ResMLP-S24
    model: resmlp_24_224
    recipe: resmlp
    paper: {imagenet: 79.4}
  vip_s7:
    title: ViP-Small/7
    model: vip_s7
    recipe: vip
    paper: {imagenet: 81.5}
  hiremlp_s:
    title: Hire-MLP-S
    model: hiremlp_s
    recipe: hiremlp
    paper: {imagenet: 82.1}
  cct_14_7x2:
    title: CCT-14/7×2
    model: cct_14_7x2
    recipe: cct
    paper: {imagenet: 80.7}
  smlpnet_t:
    title: sMLPNet-T
    model: smlpnet_t
    recipe: smlpnet
    ema_decay: 0.99996
    paper: {imagenet: 81.9}
  stripmlp_t:
    title: Strip-MLP-T
    model: stripmlp_t
    recipe: stripmlp
    paper: {imagenet: 82.2}
  caterpillar_t:
    title: Caterpillar-T
    model: caterpillar_t
    recipe: caterpillar
    ema_decay: 0.99996
    paper: {imagenet: 82.4}
  resnet101:
    title: ResNet-101
    model: resnet101
    recipe: resnet-a2
    paper: {imagenet: 81.3}
  regnety_080:
    title: RegNetY-8G
    model: regnety_080
    recipe: deit
    paper: {imagenet: 81.7}
  swin_small:
    title: Swin-S
    model: swin_small_patch4_window7_224
    recipe: swin
    paper: {imagenet: 83.0}
  vip_m7:
    title: ViP-Medium/7
    model: vip_m7
    recipe: vip
    paper: {imagenet: 82.7}
  hiremlp_b:
    title: Hire-MLP-B
    model: hiremlp_b
    recipe: hiremlp
    paper: {imagenet: 83.2}
  smlpnet_s:
    title: sMLPNet-S
    model: smlpnet_s
    recipe: smlpnet
    ema_decay: 0.99996
    paper: {imagenet: 83.1}
  stripmlp_s:
    title: Strip-MLP-S
    model: stripmlp_s
    recipe: stripmlp
    paper: {imagenet: 83.3}
  caterpillar_s:
    title: Caterpillar-S
    model: caterpillar_s
    recipe: caterpillar
    ema_decay: 0.99996
    paper: {imagenet: 83.5}
  resnet152:
    title: ResNet-152
    model: resnet152
    recipe: resnet-a2
    paper: {imagenet: 81.8}
  regnety_160:
    title: RegNetY-16G
    model: regnety_160
    recipe: deit
    paper: {imagenet: 82.9}
  deit_base:
    title: DeiT-B
    model: deit_base_patch16_224
    recipe: deit
    paper: {imagenet: 81.8}
  swin_base:
    title: Swin-B
    model: swin_base_patch4_window7_224
    recipe: swin
    paper: {imagenet: 83.5}
  resmlp_big_24:
    title: ResMLP-B24
    model: resmlp_big_24_224
    full_size_args: {patch_size: 16}  # timm's has 8
    recipe: resmlp
    paper: {imagenet: 81.0}
  vip_l7:
    title: ViP-Large/7
    model: vip_l7
    recipe: vip
    paper: {imagenet: 83.2}
  hiremlp_l:
    title: Hire-MLP-L
    model: hiremlp_l
    recipe: hiremlp
    paper: {imagenet: 83.8}
  smlpnet_b:
    title: sMLPNet-B
    model: smlpnet_b
    recipe: smlpnet
    ema_decay: 0.99996
    paper: {imagenet: 83.4}
  stripmlp_b:
    title: Strip-MLP-B
    model: stripmlp_b
    recipe: stripmlp
    paper: {imagenet: 83.6}
  caterpillar_b:
    title: Caterpillar-B
    model: caterpillar_b
    recipe: caterpillar
    ema_decay: 0.99996
    paper: {imagenet: 83.7}
