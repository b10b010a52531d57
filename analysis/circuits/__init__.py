"""Which heads, neurons and latents carry a behaviour? Patching, and circuits with their check."""
