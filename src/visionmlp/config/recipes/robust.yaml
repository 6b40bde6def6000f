# Result: AUROC 0.81, 0.69 and 0.54 at another site, for glaucoma, breast ultrasound and blood cells (docs/results.md).
# For a model that will be used at other sites than it was trained at.
# Source: our own, developed on the external scores of the development suite.
format_version: 1
extends: robust-v1
resize: trim
min_steps: 600
zoom: 0.6
lighting: 1.0
