format_version: 1
title: A stored study
settings: {recipe: recipe.yaml, model_args: {widths: [4], depths: [1]}, epochs: 1, device: cpu}
data:
  data: data.npz
arms:
  one: {title: Shift 2, model_args: {shift: 2}, paper: {data: 97.10}}
