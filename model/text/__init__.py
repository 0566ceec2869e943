"""Text processing: the renderer protocol, word tokenizing, n-gram metrics and embeddings."""
