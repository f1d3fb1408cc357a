"""From stage vectors to quality estimates: the bundle, its ONNX sessions, gauge feedback and intervals."""
