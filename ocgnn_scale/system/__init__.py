"""What the rest needs of the machine: memory, threads, safe writing of files, and size limits."""
