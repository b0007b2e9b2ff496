"""How workers, and a run and its backup, make sure that they hold the same dataset."""
