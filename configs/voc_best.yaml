# The best Pascal VOC 2007 model that a CPU can train: DINOv2's ViT-S beside the default network.
extends: voc_fast.yaml
model:
  backbone: vit_small_patch14_dinov2.lvd142m
  channels: 96
  norm: layer
  box_coding: distribution
train:
  epochs: 8
  batch_size: 8
eval:
  box_voting: true
