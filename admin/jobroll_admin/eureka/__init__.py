"""The registry as Eureka's clients read it: `calls` answers them, in one of the `formats`."""
