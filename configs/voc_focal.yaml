# A compact RetinaNet that a laptop can train: sigmoid focal loss and log-cosh, on Pascal VOC 2007.
extends: retinanet.yaml
data:
  root: data/VOCdevkit
  train: VOC2007/ImageSets/Main/trainval.txt
  val: VOC2007/ImageSets/Main/test.txt
  if_missing: download_voc
  image_size: 288
  cache_gb: 3
model:
  backbone: convnext_atto
  channels: 64
  tower_depth: 1
  norm: layer
anchors:
  reference_size: 256
  fit: false
loss:
  classification: sigmoid_focal
  box: log_cosh
train:
  epochs: 8
  batch_size: 16
  optimizer: muon
  schedule: trapezoid
  freeze_to_stride: 8
  freeze_depthwise: true
  start_scale: 0.5
  balance_classes: true
eval:
  metric: voc07
  box_voting: true
  every: 1000  # only at the end: a validation takes longer than an epoch
