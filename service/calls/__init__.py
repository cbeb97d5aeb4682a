"""A call of one operator, made into a one-node model."""
