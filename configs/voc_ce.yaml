# voc_focal.yaml under the other scheme: softmax cross-entropy with a background class and 3:1 hard-negative mining.
extends: voc_focal.yaml
loss:
  classification: softmax_ce
