"""Tensors in the fixture JSON schema."""
