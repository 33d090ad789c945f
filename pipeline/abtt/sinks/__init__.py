"""Each kind of destination: how it is cut into tasks, written and put in place."""
