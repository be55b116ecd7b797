"""One module for each kind of event. A handler reads, and returns what is to be done."""
