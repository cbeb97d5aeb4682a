"""The running server: what starts it, and what every request passes through."""
