"""Each measure takes an admin that has nothing stored, and gives its figures."""
