"""Models as ONNX stores them: reading, checking and writing files, and what can be told from a proto alone."""
