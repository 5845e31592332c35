"""SameDiff, the graphs of ND4J."""
