"""A transform in the forms that other libraries run, for queries at serving time."""
