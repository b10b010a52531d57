"""What behaviours and circuits share: a task's prompts, their margins, and edits of them."""
