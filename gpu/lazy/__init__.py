"""Tensors that describe a computation instead of holding its result."""
