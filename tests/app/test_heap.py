import gc

import pytest

from app.heap import freeze_allocations


def test_freeze_allocations_enables_collection_after_an_error():
    with pytest.raises(ImportError), freeze_allocations():
        assert not gc.isenabled()
        allocation = []
        raise ImportError
    assert gc.isenabled()
    assert not any(tracked is allocation for tracked in gc.get_objects())
