"""The Open Inference Protocol, as thin adapters over the same service."""
