"""Run the model over a corpus, and store and index its activations."""
