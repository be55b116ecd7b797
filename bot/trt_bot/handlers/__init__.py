"""A handler reads what an event is about, and returns what is to be done."""
