"""Files on servers: finding them, and reading any range of one version of each."""
