"""Model layers: LoRA, frozen linear layers, attention, the KV cache, Llama and its fallback."""
