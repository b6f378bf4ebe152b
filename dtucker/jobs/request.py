"""What a job is asked to do: its options, checked, and each variable of its input, open."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Self

from dtucker.fitted.model import FittedModel
from dtucker.io.input.open import Input
from dtucker.io.input.several_variables import options_per_variable
from dtucker.io.input.stacking import result_sources
from dtucker.io.read_options import ReadOptions
from dtucker.jobs.fill_or_extend import Reuse
from dtucker.jobs.fit import Fitting
from dtucker.jobs.stopping import StopRequest
from dtucker.options.dimensions import Rank
from dtucker.options.fit import Options
from dtucker.options.job import BatchOptions
from dtucker.options.keywords import fields_in
from dtucker.paths import Location, locate

if TYPE_CHECKING:
    from distributed import Client

# How one variable gets its model.
Step = Fitting | Reuse


@dataclass(frozen=True)
class Request:
    """The `data` as it was given, and a step for each of its variables that is to get a model.

    `readings` has the keywords with which each variable was opened. The result `is_collection` if it is to
    hold variables by name. `model_path` is where the model to reuse, or to start from, was read. `command`
    is the command line, if the job came from one.
    """

    data: Any
    steps: tuple[Step, ...]
    readings: tuple[Mapping[str, Any], ...] = ()
    is_collection: bool = False
    model_path: str | PathLike[str] | None = None
    batch: BatchOptions = field(default_factory=BatchOptions)
    stop: StopRequest = field(default_factory=StopRequest)
    client: "Client | None" = None
    progress: bool | None = None
    command: str | None = None

    @classmethod
    def to_fit(cls, data: Any, rank: Rank, keywords: Mapping[str, Any], several: bool = False) -> Self:
        """Open one variable of `data` to be fitted, or as many as it has or are named if `several`."""
        options, running = Options(**fields_in(keywords, Options)), _how_to_run(keywords)
        reading, init = fields_in(keywords, ReadOptions), keywords.get("init")
        readings, is_collection = (
            options_per_variable(data, reading) if several or options.joint else ([reading], False)
        )
        if options.joint and len(readings) > 1:
            names = [ReadOptions(**one).name for one in readings]
            readings = [reading | {"var": names, "value": None}]
        steps = tuple(Fitting.of(data, rank, options, one, init) for one in readings)
        return cls(data, steps, tuple(readings), is_collection, init if _is_path(init) else None, **running)

    @classmethod
    def to_reuse(
        cls, model: FittedModel | str, data: Any, keywords: Mapping[str, Any], dim: Hashable | None = None
    ) -> Self:
        """Open `data` for a model, or for one that is saved at a path. Its slices are new along any `dim`."""
        running, reading, path = _how_to_run(keywords), fields_in(keywords, ReadOptions), None
        if isinstance(model, str):
            from dtucker.fitted.storage import read_model

            path, model = model, read_model(model)
        step = Reuse.of(model, data, dim, reading, keywords.get("max_gap"))
        return cls(data, (step,), (reading,), False, path, **running)

    @property
    def sources(self) -> list[Input]:
        """What each step works on."""
        return [step.source for step in self.steps]

    @property
    def variables(self) -> list[Input]:
        """The variables that get results. A joint fit has several in one step."""
        return [variable for source in self.sources for variable in result_sources(source)]

    @property
    def paths(self) -> list[Location]:
        """The paths that the job reads, and so must not write to."""
        given = [locate(path) for path in (self.data, self.model_path) if _is_path(path)]
        return [*(path for source in self.sources for path in source.paths), *given]

    def described_inputs(self, number: int) -> dict[str, Any]:
        """Return what one variable was made from, for the provenance of an output."""
        step = self.steps[number]
        given = {
            "data": self.data,
            **self.readings[number],
            "model": self.model_path if isinstance(step, Reuse) else None,
            "missing_value": step.source.missing_value,
        }
        return {name: _described(value) for name, value in given.items()}


def describe_input(data: Any) -> str:
    """Return the paths of the data for a reader, or else its type and any file that xarray read it from."""
    if isinstance(described := _described(data), list):
        return ", ".join(map(str, described))
    if _is_path(data):
        return str(described)
    encoding = getattr(data, "encoding", None)
    origin = encoding.get("source") if isinstance(encoding, dict) else None
    return f"{type(data).__name__} given in Python" + f", from {origin}" * bool(origin)


def _how_to_run(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a request that do not change its result. The command line gives its own `stop`."""
    batch = BatchOptions(**fields_in(keywords, BatchOptions))
    return {
        "batch": batch,
        "stop": keywords.get("stop") or StopRequest(batch.working_seconds),
        "client": keywords.get("client"),
        "progress": keywords.get("progress"),
        "command": keywords.get("command"),
    }


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def _described(value: Any) -> Any:
    """Return a name, a number or a path, as it is, and an array by its type, also within a list."""
    if isinstance(value, list | tuple) and any(map(_is_path, value)):
        return list(map(_described, value))
    if _is_path(value):
        return fspath(value)
    return value if value is None or isinstance(value, Real) else f"<{type(value).__name__}>"
