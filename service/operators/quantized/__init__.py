"""Quantised and packed numbers."""
