# A classic RetinaNet: nine anchors a cell, fixed IoU thresholds, sigmoid focal loss, and AdamW under a cosine.
data:
  image_size: 320
  resize: stretch
model:
  init: null
  norm: group
  box_coding: deltas
anchors:
  kind: retinanet
matcher:
  kind: iou
loss:
  classification: sigmoid_focal
  box: log_cosh
  box_weight: 1
train:
  optimizer: adamw
  schedule: cosine
  freeze_depthwise: false
  start_scale: 1
  balance_classes: false
eval:
  box_voting: false
