"""What each driver needs mending. The servers' drivers are imported only if they are used."""
