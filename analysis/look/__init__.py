"""One typed prompt under any edits, seen in several views. Nothing here is stored."""
