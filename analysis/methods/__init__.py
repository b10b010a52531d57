"""The mathematics, on arrays and tensors. Nothing here reads or writes a file."""
