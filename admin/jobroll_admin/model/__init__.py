"""What a job, a fire and a run are. Nothing here touches the database or the network."""
