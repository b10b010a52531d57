"""Checkpoints, devices, model families and interventions. It needs no database."""
