# Result: none is recorded. It is kept so that runs which began with it can go on.
# The first version of probe, on the class token alone and without trimming.
# Source: our own, developed on the external scores of the development suite.
format_version: 1
model: facebook/dinov2-small
pretrained: true
fine_tune: probe
img_size: 224
resize: squash
balance: true
select_by: auroc
