"""One module for each command. Each defines `command` and is imported only when it is asked for."""
