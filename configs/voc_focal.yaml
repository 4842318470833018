# A compact RetinaNet that a laptop can train: sigmoid focal loss and log-cosh, on Pascal VOC 2007.
extends: retinanet.yaml
data:
  root: data/VOCdevkit
  train: VOC2007/ImageSets/Main/trainval.txt
  val: VOC2007/ImageSets/Main/test.txt
  if_missing: download_voc
  image_size: 256
model:
  backbone: convnext_atto
  channels: 64
  tower_depth: 1
anchors:
  reference_size: 256
  fit: false
loss:
  classification: sigmoid_focal
  box: log_cosh
train:
  epochs: 12
  batch_size: 16
  lr: 2e-3
eval:
  metric: voc07
  every: 4
