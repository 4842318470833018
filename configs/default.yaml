# What trains when no recipe is named: the settings that reach a given mAP soonest. Very thin objects do better with
# others; see docs/own-data.md.
anchors:
  kind: single
matcher:
  kind: atss
loss:
  classification: quality_focal
  box: giou
  box_weight: 1.5
train:
  optimizer: muon
  lr: 5e-3
  backbone_lr_scale: 0.04
  schedule: trapezoid
  freeze_depthwise: true
  start_scale: 0.5
