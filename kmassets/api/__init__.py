"""The public functions and their results. A command parses its arguments, makes one call here, and prints."""
