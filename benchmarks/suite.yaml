# The development suite. suite_data.py writes its sites, and a copy of this plan beside them.
format_version: 2
title: The development suite
caveat: The recipes finetune, robust, probe and from-scratch were developed on these external scores.
metric: auroc
seeds: [0, 1, 2]
seeds_draw_splits: true
data:
  acrima:
    source: acrima
    tested_on: [hygd, hygd-cropped, hygd-padded, hygd-blurred, hygd-recompressed]
  hygd:
    source: hygd
    tested_on: [acrima, acrima-cropped, acrima-padded, acrima-blurred, acrima-recompressed]
  busi:
    source: busi
    tested_on: [poland, poland-cropped, poland-padded, poland-blurred, poland-recompressed]
  poland:
    source: poland
    tested_on: [busi, busi-cropped, busi-padded, busi-blurred, busi-recompressed]
  tecom:
    source: tecom
    tested_on: [cellavision, cellavision-cropped, cellavision-padded, cellavision-blurred, cellavision-recompressed]
  cellavision:
    source: cellavision
    tested_on: [tecom, tecom-cropped, tecom-padded, tecom-blurred, tecom-recompressed]
  acrima-cropped: {source: acrima-cropped, role: external}
  acrima-padded: {source: acrima-padded, role: external}
  acrima-blurred: {source: acrima-blurred, role: external}
  acrima-recompressed: {source: acrima-recompressed, role: external}
  hygd-cropped: {source: hygd-cropped, role: external}
  hygd-padded: {source: hygd-padded, role: external}
  hygd-blurred: {source: hygd-blurred, role: external}
  hygd-recompressed: {source: hygd-recompressed, role: external}
  busi-cropped: {source: busi-cropped, role: external}
  busi-padded: {source: busi-padded, role: external}
  busi-blurred: {source: busi-blurred, role: external}
  busi-recompressed: {source: busi-recompressed, role: external}
  poland-cropped: {source: poland-cropped, role: external}
  poland-padded: {source: poland-padded, role: external}
  poland-blurred: {source: poland-blurred, role: external}
  poland-recompressed: {source: poland-recompressed, role: external}
  tecom-cropped: {source: tecom-cropped, role: external}
  tecom-padded: {source: tecom-padded, role: external}
  tecom-blurred: {source: tecom-blurred, role: external}
  tecom-recompressed: {source: tecom-recompressed, role: external}
  cellavision-cropped: {source: cellavision-cropped, role: external}
  cellavision-padded: {source: cellavision-padded, role: external}
  cellavision-blurred: {source: cellavision-blurred, role: external}
  cellavision-recompressed: {source: cellavision-recompressed, role: external}
arms:
  # On these sites it chooses `finetune`, which so needs no arm of its own.
  auto: {title: The default, recipe: auto}
  robust: {title: "Our Caterpillar, robust", recipe: robust}
  robust-medmlp: {title: "Our MedMLP, robust", recipe: robust, model: medmlp_lite.distilled}
  scratch: {title: MedMLP from scratch, recipe: from-scratch.yaml}
  probe: {title: DINOv2 probe, recipe: probe}
  both: {title: MedMLP and the probe joined, ensemble_of: [scratch, probe]}
  fast: {title: "Caterpillar, fast", recipe: fast, model: caterpillar_nano_v2}
  # Muon's step on a ResNet's wide kernels would cost a CPU more than the network itself.
  # It gets 40 epochs on every set, since a step takes ten times as long as the MedMLP's.
  resnet50:
    title: ResNet-50 from scratch
    recipe: from-scratch.yaml
    model: resnet50
    model_args: {small_images: false}
    optimizer: adamw
    min_steps: 0
    lr: 1e-3
