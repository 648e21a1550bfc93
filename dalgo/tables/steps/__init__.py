"""Steps: each is a node over its parent."""
