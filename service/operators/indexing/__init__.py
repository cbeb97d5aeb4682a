"""Operators that reshape, move or pick elements."""
