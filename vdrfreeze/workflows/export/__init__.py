"""`export`: writes a result for another tool, a generator or a judge."""
