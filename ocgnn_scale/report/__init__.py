"""What a run leaves for people to read: the ranked scores, the embeddings and report.html."""
