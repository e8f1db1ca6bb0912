"""The periodic chores: finding lost runs, and deleting what has expired."""
