"""Signals: numbers that the model computes at each position, such as its loss or a neuron."""
