"""The part of a checkpoint that workers write."""

from typing import Any

from fsspec import FSMap

from dtucker.execution.shared_folders import FolderToken, require_visible
from dtucker.paths import Location, filesystem


class SharedCheckpointStore(FSMap):  # type: ignore[misc]
    """A mapping from names to bytes in `folder`. Only workers that see the driver's `token` may write."""

    def __init__(self, folder: Location, token: FolderToken) -> None:
        files, key = filesystem(folder)
        super().__init__(key, files)
        self.folder, self.token = folder, token

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedCheckpointStore, (self.folder, self.token)

    def __setitem__(self, key: str, value: bytes) -> None:
        # A worker that joins during a pass has not been asked for the token yet.
        require_visible(self.token.place)
        super().__setitem__(key, value)
