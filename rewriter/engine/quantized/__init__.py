"""Lets the rules for floats serve quantized models, by turning their roundings into facts and back into nodes."""
