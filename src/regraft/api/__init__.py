"""One function for each command, and the typed results that they return."""
