"""Values and plumbing that every layer shares. NumPy is the only heavy import."""
