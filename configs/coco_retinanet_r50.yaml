# RetinaNet-R50-FPN with the settings of Lin et al. (2017), on COCO 2017. For a GPU.
extends: retinanet.yaml
data:
  root: data/coco
  train: annotations/instances_train2017.json
  val: annotations/instances_val2017.json
  image_size: [1333, 800]  # one fixed canvas, so upright photos are smaller than in the paper
  resize: pad
augment:
  scale: 1
  color: 0
model:
  backbone: resnet50.tv_in1k  # the classic ImageNet weights, which the paper's learning rate suits
  channels: 256
  tower_depth: 4
anchors:
  reference_size: null
  fit: false
loss:
  classification: sigmoid_focal
  box: smooth_l1
train:
  epochs: 12  # about 90,000 steps
  batch_size: 16
  optimizer: sgd
  lr: 0.01
  backbone_lr_scale: 1
  weight_decay: 1e-4
  warmup_steps: 500
  schedule: step  # a tenth at two thirds of the run, and again at eight ninths
  clip_grad_norm: 35
  freeze_norm: true
eval:
  metric: coco
  score_threshold: 0.05
