# The best Pascal VOC 2007 model that two CPU cores can train in five minutes.
extends: voc_best.yaml
data:
  image_size: 256
model:
  backbone: vit_small_patch14_dinov2.lvd142m  # ViT-B's tokens alone would take longer.
augment:  # Three or four epochs are too few to overfit.
  scale: 1.2
  color: 0
train:
  minutes: 5
  balance_classes: true
  freeze_to_stride: 32
