# The paper's RetinaNet-R50-FPN on Pascal VOC, 07+12 trainval -> 07 test. For a GPU.
extends: coco_retinanet_r50.yaml
data:
  root: data/VOCdevkit
  train: [VOC2007/ImageSets/Main/trainval.txt, VOC2012/ImageSets/Main/trainval.txt]
  val: VOC2007/ImageSets/Main/test.txt
  if_missing: download_voc
  image_size: [1000, 600]
train:
  epochs: 18
eval:
  metric: voc07
