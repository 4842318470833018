"""A detector as an ONNX graph, and the check that the two agree."""
