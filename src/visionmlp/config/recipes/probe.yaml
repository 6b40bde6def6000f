# Result: AUROC 0.76, 0.79 and 0.75 at another site, for glaucoma, breast ultrasound and blood cells (docs/results.md).
# A frozen, pretrained backbone with a regularised linear head. It is no MLP, and it downloads 88 MB once.
# Source: our own, developed on the external scores of the development suite.
format_version: 2
model: facebook/dinov2-small
pretrained: true
fine_tune: probe
img_size: 224
resize: trim
probe_features: pooled
probe_penalty: 400
balance: true
select_by: auroc
guarded: resize
