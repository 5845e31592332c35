"""Drop-in replacements for well-known one-off scripts."""
