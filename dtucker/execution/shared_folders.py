"""Checks that workers see the same folders as the driver."""

from dataclasses import dataclass

from dtucker.errors import InputError
from dtucker.paths import Location, Url, names_in

SAME_PLACE = (
    "Use a path that is the same on every worker, "
    "and for a URL give every worker the endpoint and the credentials."
)

_seen: set[Url] = set()


@dataclass(frozen=True)
class FolderToken:
    """Random `text` that the driver wrote into the file at `place`, in the folder that holds `subject`.

    A worker that finds the text sees the driver's folder. A folder of the same name would prove nothing,
    since it may be on the worker's own disk.
    """

    place: Location
    text: str
    subject: str

    def is_visible(self) -> bool:
        try:
            # Listing a folder makes NFS forget that a name was missing from it a moment ago.
            names_in(self.place.parent)
            return self.text.encode() in self.place.read_bytes()
        except Exception:
            # The clients of object stores raise errors of their own, such as for missing credentials.
            return False

    def refusal(self, worker: str) -> InputError:
        return InputError(f"A worker cannot see {self.subject}, but {worker} is to write there. {SAME_PLACE}")


def require_visible(path: Location | None) -> None:
    """Refuse a path that this worker cannot see, since Zarr would silently take it for an empty store."""
    if path is None or path in _seen:
        return
    if not path.exists():
        raise InputError(f"A worker cannot see {path}. {SAME_PLACE}")
    if isinstance(path, Url):
        # Asking again for every block would double the requests.
        _seen.add(path)
