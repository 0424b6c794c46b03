"""What rules are written in: patterns, `op` and `@rule`."""
