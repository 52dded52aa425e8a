"""Running, inspecting and quantising ONNX models. Only `runtime` imports ONNX Runtime."""
