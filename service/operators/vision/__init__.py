"""Windows over images, and sampling from them."""
