- id: rewriter-check
  name: rewriter check
  description: Fails if the target would refuse or miscompute an ONNX model.
  entry: rewriter check --quiet
  language: python
  files: (?i)\.onnx(txt)?$
  require_serial: true
- id: rewriter-fix
  name: rewriter fix
  description: Rewrites the ONNX models that the target would refuse or miscompute.
  entry: rewriter fix
  language: python
  files: (?i)\.onnx(txt)?$
  require_serial: true
