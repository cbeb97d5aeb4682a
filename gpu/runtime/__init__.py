"""The device, its memory, and the plans that run on it."""
