"""Groups lazy tensors into kernels and writes their WGSL."""
