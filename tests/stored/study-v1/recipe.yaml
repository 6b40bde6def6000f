format_version: 1
model: caterpillar_nano
optimizer: sgd
