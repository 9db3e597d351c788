"""The live watch of this host: files, processes, logs and the store in, updates out."""
