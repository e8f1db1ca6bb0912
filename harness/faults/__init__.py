"""A cluster to inflict failures on, and a checker for the promises that it must keep."""
