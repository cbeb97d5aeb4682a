"""Arithmetic, reductions, products and signals."""
