"""Real models, and measurements on them."""
