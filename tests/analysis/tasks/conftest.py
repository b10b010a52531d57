import pytest

import residb
from tests.conftest import TASK


@pytest.fixture
def make(tmp_path, tiny):
    """Ingest rows as a task, in place of any earlier one."""

    def ingest(rows, model=None, **options):
        store = residb.open(tmp_path / "store")
        store.ingest(rows, model=model or tiny["neox"], **TASK | options)
        return store

    return ingest
