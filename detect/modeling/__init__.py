"""The network and what stands between it and boxes: anchors, assigners, losses and postprocessing."""
