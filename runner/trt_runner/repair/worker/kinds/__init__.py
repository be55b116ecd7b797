"""The kinds of edit. Each file has ``edits``, which yields those that suit a failure."""
