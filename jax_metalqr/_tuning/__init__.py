"""What `python -m jax_metalqr tune` is made of. docs/tuning.md gives the method."""
