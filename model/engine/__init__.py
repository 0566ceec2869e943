"""The inference engine: continuous batching, chunked prefill and prefix caching."""
