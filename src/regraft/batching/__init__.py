"""Find many models and convert each in a process of its own."""
