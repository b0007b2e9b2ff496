"""The cache on disk that all of a machine's processes share: indexes, and copies of files."""
