"""What the admin routes that search have in common."""

from typing import Annotated

from fastapi import Query

# A request indexes new rows for this long, so that its result needn't wait for the worker.
INDEXING_SECONDS = 0.2

SearchQuery = Annotated[str, Query(alias="search", max_length=200)]
