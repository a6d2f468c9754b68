"""Fast QR factorization for JAX."""
