"""How large a stack may grow. docs/scaling.md has the measurements."""

# What one pass has been measured to carry. Nodes stay in the table for a while after their machines end.
MOST_MACHINES, MOST_NODES = 50_000, 66_000
CROWDED = 20_000  # Nodes. A table with more is spared what work it can be.
