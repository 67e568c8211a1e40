"""A model in the forms that other tools read: SQL, ONNX, rules and DOT."""
