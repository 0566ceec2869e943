"""Type aliases that the command line imports, so this module imports no numerical library."""

from typing import Literal

Similarity = Literal["cosine", "jaccard", "euclidean"]
