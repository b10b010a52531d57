"""Attribution graphs: how neurons and latents feed each other."""
