"""Where bytes lie: local files, mounts, servers, and the disk cache."""
