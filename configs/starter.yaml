# How the package's own starter weights are trained. `python tools/make_starter.py` turns the run into their file.
data:
  root: data/VOCdevkit
  train: VOC2007/ImageSets/Main/trainval.txt
  val: VOC2007/ImageSets/Main/val.txt  # These are trained on too. They set the score threshold, and prove nothing.
  if_missing: download_voc
  image_size: 320
  resize: stretch
  cache_gb: 3
augment:
  scale: 2  # People's own objects are often smaller than VOC's.
model:
  init: null
train:
  epochs: 16
  batch_size: 16
  balance_classes: false
eval:
  every: 1000
