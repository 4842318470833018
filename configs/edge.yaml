# For your own data, when the exported model must be quick: its batch norm folds away, and it quantises well.
model:
  backbone: mobilenetv4_conv_small
  channels: 48
  init: null  # The starter has another backbone.
train:
  freeze_norm: true
  backbone_lr_scale: 0.02
