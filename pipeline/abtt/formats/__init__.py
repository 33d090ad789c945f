"""A folder for each format, with its reader beside its writer."""
