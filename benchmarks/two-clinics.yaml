# Trains at each of two clinics and tests at the other. Give them with --data first=SRC second=SRC.
format_version: 2
title: Trained at one clinic, tested at another
metric: auroc
seeds: [0, 1, 2]
test_on_others: true
settings: {recipe: from-scratch.yaml}
data: {first: {}, second: {}}
arms:
  medmlp-robust: {title: "MedMLP, robust"}
  medmlp-fast: {title: "MedMLP, fast", recipe: fast, model: medmlp_nano, img_size: 72}
  caterpillar-robust: {title: "Caterpillar, robust", model: caterpillar_nano}
  # Muon's step on a ResNet's wide kernels would cost a CPU more than the network itself.
  resnet50:
    title: ResNet-50 from scratch, robust
    model: resnet50
    model_args: {small_images: false}
    optimizer: adamw
    lr: 1e-3
  resnet18-robust:
    title: Pretrained ResNet-18, robust
    model: resnet18.a1_in1k
    pretrained: true
    img_size: 128
    resize: squash
    optimizer: adamw
    lr: 1e-3
    epochs: 15
  resnet18-plain:
    title: Pretrained ResNet-18, fast
    recipe: fast
    model: resnet18.a1_in1k
    pretrained: true
    img_size: 128
    resize: squash
    optimizer: adamw
    lr: 1e-3
    batch_size: 32
    flip: 0.5
    epochs: 10
