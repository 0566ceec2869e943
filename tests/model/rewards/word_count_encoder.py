from zlib import crc32

import numpy as np

from model.text.words import tokenize_words


class WordCountEncoder:
    """Stands in for a sentence encoder: texts are similar if they share words."""

    def encode(self, texts):
        vectors = np.full((len(texts), 4096), 1e-3)
        for vector, text in zip(vectors, texts, strict=True):
            for word in tokenize_words(text):
                vector[crc32(word.encode()) % len(vector)] += 1
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
