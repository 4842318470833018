# Generated shapes and an untrained backbone: nothing to fetch, and about a minute on two cores.
extends: retinanet.yaml
data:
  root: data/shapes
  if_missing: generate_shapes
  image_size: 128
augment:
  scale: 1.2
model:
  backbone: mobilenetv4_conv_small_050
  pretrained: false
  channels: 32
anchors:
  sizes: [20, 40, 80]
  reference_size: 128
train:
  epochs: 8
  batch_size: 16
  lr: 4e-3
eval:
  every: 2
