"""Did it help? Data sets, tasks, diagnostics and tuning, on tables of any size."""
