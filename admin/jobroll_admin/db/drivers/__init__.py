"""What each driver needs mending. A module here is imported only if its database is used."""
