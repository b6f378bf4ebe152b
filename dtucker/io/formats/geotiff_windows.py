"""Reading the pixels of GeoTIFF files. This is apart from the rest so that workers import only rasterio."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import MaskFlags
from rasterio.windows import Window

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.execution.shared_folders import require_visible
from dtucker.io.cf_decoding import Decoder
from dtucker.io.stored_array import StoredArray


@contextmanager
def opened(path: Path, mode: str = "r", **profile: Any) -> Iterator[Any]:
    # GDAL would list the whole folder at each opening, and keep a twentieth of the machine's memory.
    with (
        rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE", GDAL_CACHEMAX=2**26),
        rasterio.open(path, mode, driver="GTiff", **profile) as file,
    ):
        yield file


def read_window(
    paths: Sequence[Path],
    bands: Sequence[int],
    kept: Sequence[int],
    shape: tuple[int, ...],
    dtype: np.dtype,
    missing_value: float | None,
    box: Box,
) -> Array:
    """Return the decoded values in a `box` of the modes that are `kept` of time, band, y and x."""
    given = dict(zip(kept, box, strict=True))
    steps, layers, rows, columns = (range(n)[given.get(mode, slice(None))] for mode, n in enumerate(shape))
    result = np.empty((len(steps), len(layers), len(rows), len(columns)), dtype)
    window, wanted = Window(columns.start, rows.start, len(columns), len(rows)), [bands[k] for k in layers]
    for step, scene in zip(steps if result.size else (), result, strict=False):
        require_visible(paths[step])
        with opened(paths[step]) as file:
            has_mask = MaskFlags.per_dataset in file.mask_flag_enums[wanted[0] - 1]
            for band, stored, out in zip(
                wanted, file.read(wanted, window=window, masked=has_mask), scene, strict=True
            ):
                scale, offset = file.scales[band - 1], file.offsets[band - 1]
                attrs = {} if (scale, offset) == (1, 0) else {"scale_factor": scale, "add_offset": offset}
                attrs |= {} if file.nodata is None else {"_FillValue": file.nodata}
                out[:] = Decoder.of(StoredArray(stored, attrs=attrs), missing_value)(stored)
    return result.reshape([result.shape[mode] for mode in kept])
