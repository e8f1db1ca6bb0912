"""What runs behind a `Registry`: a `follower` updates a `replica`, which holds `picker`s."""
