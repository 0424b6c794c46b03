"""Applies rules to what a target refuses, until nothing is refused."""
