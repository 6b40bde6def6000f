# A frozen, pretrained backbone with a regularised linear head. It is no MLP, and it downloads 88 MB once.
# Source: our own, developed on the external scores of the development suite.
# Run by us: yes.
format_version: 1
model: facebook/dinov2-small
pretrained: true
fine_tune: probe
img_size: 224
resize: squash
balance: true
select_by: auroc
