"""The package that workers embed."""
