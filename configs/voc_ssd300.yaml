# SSD300 with the anchors and schedule of Liu et al. (2016), on a ResNet: 07+12 trainval -> 07 test. For a GPU.
extends: retinanet.yaml
data:
  root: data/VOCdevkit
  train: [VOC2007/ImageSets/Main/trainval.txt, VOC2012/ImageSets/Main/trainval.txt]
  val: VOC2007/ImageSets/Main/test.txt
  if_missing: download_voc
  image_size: 300
augment:
  scale: 2.5
  color: 0.4
model:
  backbone: resnet34.tv_in1k
  neck: ssd
  head: ssd
  channels: 256
anchors:
  kind: ssd
  strides: [8, 16, 32, 64, 100, 300]
  fit: false
matcher:
  background_iou: 0.5
loss:
  classification: softmax_ce
  box: smooth_l1
  box_beta: 1
train:
  epochs: 232  # about 120,000 steps
  batch_size: 32
  optimizer: sgd
  lr: 1e-3
  backbone_lr_scale: 1
  freeze_to_stride: 0
  weight_decay: 5e-4
  warmup_steps: 500
  schedule: step
  decay_at: [0.667, 0.833]
  clip_grad_norm: null
eval:
  metric: voc07
  nms_iou: 0.45
  max_detections: 200
