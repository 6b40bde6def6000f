# Which model suits your data? Add --data SRC.
format_version: 2
title: Which model to use
caveat: >-
  Scores are on validation data: the test split was set aside, and each site of the rest was left out in turn, or with one
  site, each fold.
choose: true
metric: auroc
data: {own: {}}
arms:
  robust: {title: The recipe robust, recipe: robust}
  fast: {title: "Caterpillar, fast", recipe: fast, model: caterpillar_nano_v2}
  probe: {title: DINOv2 probe, recipe: probe}
  both: {title: That and the probe joined, ensemble_of: [robust, probe]}
