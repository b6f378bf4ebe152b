import pytest

from dtucker.io.staging import staged


def test_an_output_appears_only_when_whole(tmp_path):
    path = tmp_path / "out.nc"
    path.write_text("old")
    with staged(path, overwrite=True) as draft:
        draft.write_text("new")
        assert path.read_text() == "old"
    assert path.read_text() == "new"
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupted_write_leaves_the_old_output_and_no_draft(tmp_path, store, gappy):
    old = store(gappy, name="out.zarr")

    def interrupted():
        with staged(tmp_path / "out.zarr", overwrite=True) as draft:
            store(gappy + 1, name=draft.name)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert old[...].tobytes() == gappy.tobytes()
    assert [path.name for path in tmp_path.iterdir()] == ["out.zarr"]
