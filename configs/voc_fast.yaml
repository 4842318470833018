# The quickest way to a good Pascal VOC 2007 model on a CPU. Set train.minutes to fit it to your time.
data:
  root: data/VOCdevkit
  train: VOC2007/ImageSets/Main/trainval.txt
  val: VOC2007/ImageSets/Main/test.txt
  if_missing: download_voc
  image_size: 256
  resize: stretch
  cache_gb: 3
model:
  init: null  # The starter was trained on these images.
  norm: group
  box_coding: deltas
train:
  epochs: 9
  batch_size: 16
  balance_classes: false
  freeze_to_stride: 8
eval:
  metric: voc07
  box_voting: false
  every: 1000  # only at the end: a validation takes longer than an epoch
