# Add --data mini-imagenet=DIR, or leave it out with --datasets cifar10 cifar100 fashion.
format_version: 2
title: "Caterpillar, Table 1: models on small images"
notes: >-
  Each model has its own recipe, from Tables 13 and 14. CycleMLP, Hire-MLP and Wave-MLP keep their stride-4 stem, as they
  did in the paper's runs. The ResNets are timm's with a 3×3 stem, which differ a little from the authors'.
  The authors' commands for Caterpillar-T differ from Table 13: --warmup-epochs 20 --drop-path 0 --resize crop follows them.
metric: top1_accuracy
data:
  mini-imagenet: {img_size: 84, expect: mini-imagenet}
  cifar10: {source: cifar10, img_size: 32, expect: cifar10}
  cifar100: {source: cifar100, img_size: 32, expect: cifar100}
  fashion: {source: fashion-mnist, img_size: 28, channels: 3, expect: fashion-mnist}
arms:
  deit_tiny:
    title: DeiT-Ti
    model: deit_tiny_patch16_224
    recipe: deit
    paper: {mini-imagenet: 54.55, cifar10: 88.87, cifar100: 67.46, fashion: 92.97}
  nest_tiny:
    title: NesT-T
    model: nest_tiny
    recipe: nest
    paper: {mini-imagenet: 73.44, cifar10: 94.05, cifar100: 75.60, fashion: 94.26}
  cct_7_3x1:
    title: CCT-7/3×1
    model: cct_7_3x1
    recipe: cct
    data: [cifar10, cifar100, fashion]
    paper: {cifar10: 91.80, cifar100: 74.09, fashion: 93.70}
  caterpillar_mi:
    title: Caterpillar-Mi
    model: caterpillar_mi
    recipe: caterpillar
    paper: {mini-imagenet: 74.14, cifar10: 95.54, cifar100: 79.41, fashion: 95.14}
  resnet18:
    title: ResNet-18
    model: resnet18
    recipe: resnet-a2
    paper: {mini-imagenet: 70.95, cifar10: 95.54, cifar100: 77.66, fashion: 95.11}
  convmixer_768_32:
    title: ConvMixer-768/32
    model: convmixer_768_32
    recipe: convmixer
    paper: {mini-imagenet: 57.94, cifar10: 91.54, cifar100: 70.13, fashion: 93.36}
  resmlp_12:
    title: ResMLP-S12
    model: resmlp_12_224
    recipe: resmlp
    paper: {mini-imagenet: 68.63, cifar10: 93.67, cifar100: 76.44, fashion: 94.58}
  cyclemlp_b1:
    title: CycleMLP-B1
    model: cyclemlp_b1
    recipe: cyclemlp
    model_args: {stem_type: stride4}
    paper: {mini-imagenet: 70.68, cifar10: 88.06, cifar100: 66.17, fashion: 92.87}
  hiremlp_t:
    title: Hire-MLP-Ti
    model: hiremlp_t
    recipe: hiremlp-tiny
    model_args: {stem_type: stride4}
    paper: {mini-imagenet: 71.66, cifar10: 86.42, cifar100: 62.13, fashion: 92.35}
  wavemlp_t:
    title: Wave-MLP-T
    model: wavemlp_t
    recipe: wavemlp
    model_args: {stem_type: stride4}
    paper: {mini-imagenet: 72.15, cifar10: 88.85, cifar100: 65.92, fashion: 92.83}
  stripmlp_lt:
    title: Strip-MLP-T*
    model: stripmlp_lt
    recipe: stripmlp
    paper: {mini-imagenet: 76.05, cifar10: 96.34, cifar100: 82.53, fashion: 95.33}
  caterpillar_tx:
    title: Caterpillar-Tx
    model: caterpillar_tx
    recipe: caterpillar
    paper: {mini-imagenet: 77.27, cifar10: 96.54, cifar100: 82.69, fashion: 95.38}
  resnet34:
    title: ResNet-34
    model: resnet34
    recipe: resnet-a2
    paper: {mini-imagenet: 72.03, cifar10: 95.92, cifar100: 79.53, fashion: 95.48}
  resnet50:
    title: ResNet-50
    model: resnet50
    recipe: resnet-a2
    paper: {mini-imagenet: 72.65, cifar10: 96.06, cifar100: 79.11, fashion: 95.28}
  deit_small:
    title: DeiT-S
    model: deit_small_patch16_224
    recipe: deit
    paper: {mini-imagenet: 42.41, cifar10: 83.10, cifar100: 64.65, fashion: 93.43}
  swin_tiny:
    title: Swin-T
    model: swin_tiny_patch4_window7_224
    recipe: swin
    paper: {mini-imagenet: 53.11, cifar10: 85.69, cifar100: 67.60, fashion: 89.90}
  resmlp_24:
    title: ResMLP-S24
    model: resmlp_24_224
    recipe: resmlp
    paper: {mini-imagenet: 69.63, cifar10: 94.76, cifar100: 78.65, fashion: 95.27}
  cyclemlp_b2:
    title: CycleMLP-B2
    model: cyclemlp_b2
    recipe: cyclemlp
    model_args: {stem_type: stride4}
    paper: {mini-imagenet: 71.11, cifar10: 88.84, cifar100: 67.83, fashion: 93.41}
  hiremlp_s:
    title: Hire-MLP-S
    model: hiremlp_s
    recipe: hiremlp
    model_args: {stem_type: stride4}
    paper: {mini-imagenet: 73.86, cifar10: 88.51, cifar100: 62.54, fashion: 92.70}
  wavemlp_s:
    title: Wave-MLP-S
    model: wavemlp_s
    recipe: wavemlp
    model_args: {stem_type: stride4}
    paper: {mini-imagenet: 67.51, cifar10: 88.37, cifar100: 63.24, fashion: 92.96}
  vip_s7:
    title: ViP-Small/7
    model: vip_s7
    recipe: vip
    paper: {mini-imagenet: 70.94, cifar10: 94.12, cifar100: 78.28, fashion: 95.22}
  dynamixer_s:
    title: DynaMixer-S
    model: dynamixer_s
    recipe: dynamixer
    paper: {mini-imagenet: 71.40, cifar10: 95.32, cifar100: 78.34, fashion: 95.14}
  smlpnet_t:
    title: sMLPNet-T
    model: smlpnet_t
    recipe: smlpnet
    paper: {mini-imagenet: 77.07, cifar10: 96.87, cifar100: 82.89, fashion: 95.53}
  stripmlp_t:
    title: Strip-MLP-T
    model: stripmlp_t
    recipe: stripmlp
    paper: {mini-imagenet: 76.47, cifar10: 96.48, cifar100: 82.59, fashion: 95.50}
  caterpillar_t72:
    title: Caterpillar-T†
    model: caterpillar_t72
    recipe: caterpillar
    paper: {mini-imagenet: 77.56, cifar10: 97.08, cifar100: 83.12, fashion: 95.57}
  caterpillar_t:
    title: Caterpillar-T
    model: caterpillar_t
    recipe: caterpillar
    paper: {mini-imagenet: 78.16, cifar10: 97.10, cifar100: 83.86, fashion: 95.72}
  caterpillar_s:
    title: Caterpillar-S
    model: caterpillar_s
    recipe: caterpillar
    paper: {mini-imagenet: 78.94, cifar10: 97.22, cifar100: 84.40, fashion: 95.80}
  caterpillar_b:
    title: Caterpillar-B
    model: caterpillar_b
    recipe: caterpillar
    paper: {mini-imagenet: 79.06, cifar10: 97.35, cifar100: 84.77, fashion: 95.85}
