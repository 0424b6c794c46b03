"""The graph that the engine edits, what is known about its values, and the way from and to protos."""
