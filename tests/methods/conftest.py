import pytest

from dtucker.execution.workspace import memory_needs as needs
from dtucker.execution.workspace import tile_stores as tiles


@pytest.fixture
def small_tiles(monkeypatch):
    """Cuts a tensor of a few thousand cells into several uneven tiles, and leaves it in its store."""
    monkeypatch.setattr(needs, "FETCHED_BYTES", 0)
    monkeypatch.setattr(tiles, "TILE_BYTES", 2**14)


@pytest.fixture
def scratch(tmp_path):
    (folder := tmp_path / "scratch").mkdir()
    return folder
