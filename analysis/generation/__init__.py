"""What does a model write under an edit, and how is it best steered?"""
