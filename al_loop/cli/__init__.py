"""The command-line interface. A command parses arguments, calls the library and prints results."""
