"""Starting, stopping and reading runs on behalf of a person or a program."""
