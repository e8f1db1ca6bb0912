"""What each kind of failure costs, beside its target."""
