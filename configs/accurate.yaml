# For your own data, when the score matters more than the model's size and speed.
model:
  backbone: convnext_tiny.in12k_ft_in1k
  channels: 128
  init: null  # The starter has another backbone.
train:
  freeze_to_stride: 8
eval:
  tta: true
