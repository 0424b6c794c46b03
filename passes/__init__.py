"""Whole-graph passes. Each has `run(graph, job)`, which returns how many changes it made."""
