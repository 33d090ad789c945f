"""A table in a PostgreSQL database. It is only ever read."""
