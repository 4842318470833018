# The best Pascal VOC 2007 model that a CPU can train: DINOv2's ViT-B beside the default network.
extends: voc_fast.yaml
data:
  image_size: 288
model:
  backbone: vit_base_patch14_dinov2.lvd142m
  channels: 96
  norm: layer
  box_coding: distribution
train:
  epochs: 16
  batch_size: 8
  cache_tokens: true
eval:
  box_voting: true
