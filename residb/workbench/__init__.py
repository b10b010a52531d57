"""`residb serve`: a web page on the store, and a second process that keeps the model loaded."""
