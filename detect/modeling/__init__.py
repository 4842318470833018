"""The network and what stands between it and boxes: anchors, matching, losses and postprocessing."""
