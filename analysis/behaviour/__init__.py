"""What does the model do on a task, and what does an edit do to that?"""
