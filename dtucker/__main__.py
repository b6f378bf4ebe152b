"""The process of the `dtucker` command."""

import atexit
import gc

from dtucker.cli.commands import main


def run() -> None:
    # Searching the objects of Numba, Dask and Bokeh for garbage, as they load and again at the exit, would
    # take a third of a small job's time.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    main(prog_name="dtucker")


if __name__ == "__main__":
    run()
