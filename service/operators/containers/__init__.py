"""Subgraphs, sequences, optionals and strings."""
