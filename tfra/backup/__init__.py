"""`tfra.BackupAndRestore`: the position in the data, the state of the model, and their files."""
