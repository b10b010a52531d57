"""The one way through a model: on these passages, under these conditions, read these things."""
