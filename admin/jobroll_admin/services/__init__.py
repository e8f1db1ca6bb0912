"""What people and their programs ask for. Each function checks the rights of whoever asks."""
