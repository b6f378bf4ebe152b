"""Files of varied make, and everything in them as their own libraries read it, undecoded."""

import h5py
import netCDF4
import numpy as np
import zarr

DIMS, SHAPE = ("time", "lat", "lon"), (6, 5, 7)
MODELS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA", "NETCDF4_CLASSIC", "NETCDF4"]
CALENDARS = ["standard", "gregorian", "360_day", "noleap", "julian"]


def pick(rng, options):
    return options[rng.integers(len(options))]


def gappy_variable(rng, kind=None):
    """Stored values, their attributes, and what they stand for. The largest values are among the gaps."""
    truth = np.einsum("i,j,k->ijk", *(1 + rng.random(n) for n in SHAPE)) * 20
    gaps = (rng.random(SHAPE) < 0.15) | (truth == truth.max())
    kind = kind or pick(rng, ["float", "coded", "packed", "unsigned", "integer"])
    if kind == "float":
        stored, attrs = np.where(gaps, np.nan, truth), {}
    elif kind == "coded":
        stored, attrs = np.where(gaps, -999, truth).astype("f4"), {"_FillValue": np.float32(-999)}
        attrs["missing_value"] = np.float32(-999)
    elif kind == "unsigned":
        stored = np.where(gaps, 255, truth.round()).astype("u1").view("i1")
        attrs = {"_FillValue": np.int8(-1), "_Unsigned": "true"}
    else:
        scale = 0.125 if kind == "packed" else 1
        stored = np.where(gaps, -9, (truth / scale).round()).astype("i2")
        attrs = {"_FillValue": np.int16(-9), "valid_range": np.array([0, 30000], "i2")}
        attrs |= {"scale_factor": np.float32(scale)} if kind == "packed" else {}
    values = (stored.view("u1") if kind == "unsigned" else stored) * attrs.get("scale_factor", 1.0)
    values = np.where(gaps, np.nan, values)
    return stored, attrs | {"actual_range": np.array([np.nanmin(values), np.nanmax(values)])}, values


def cf_variables(rng, kind=None, start=0, calendar=None):
    """Each variable as (dimensions, stored values, attributes), and the values of `heat`."""
    stored, attrs, values = gappy_variable(rng, kind)
    days = start + np.arange(6.0)
    time = {"units": "days since 2000-1-1", "calendar": calendar or pick(rng, CALENDARS), "bounds": "edges"}
    flags = {"flag_values": np.array([0, 1], "i1"), "flag_meanings": "good bad"}
    return {
        "time": (("time",), (days + 0.5).astype(pick(rng, ["f4", "f8"])), time),
        "edges": (("time", "ends"), np.c_[days, days + 1], {}),
        "lat": (("lat",), np.arange(5, dtype="f4"), {"units": "degrees_north"}),
        "heat": (DIMS, stored, attrs | {"units": "°C", "grid_mapping": "crs", "coordinates": "height"}),
        "lon": (("lon",), np.arange(7, dtype="i4"), {"units": "degrees_east"}),
        "height": ((), np.array(2.0), {"units": "m"}),
        "crs": ((), np.array(b"", "S1"), {"grid_mapping_name": "latitude_longitude"}),
        "name": (("lat", "letters"), np.array([list("ab d")] * 5, "S1"), {"_Encoding": "ascii"}),
        "quality": (DIMS, rng.integers(0, 2, SHAPE).astype("i1"), flags),
        "other": (DIMS, *gappy_variable(rng)[:2]),
    }, values


def write_netcdf(path, variables, rng, model, group=""):
    with netCDF4.Dataset(path, "w", format=model) as file:
        file.setncatts({"title": "Température".encode(), "latin": b"\xb5m", "version": np.int16(3)})
        file.createDimension("unused", 3)
        if any("time" in dims for dims, _, _ in variables.values()):
            file.createDimension("time", pick(rng, [None, 6]))
        for name, (dims, values, attrs) in variables.items():
            for dim, length in zip(dims, values.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, length)
            attrs = dict(reversed(attrs.items()))
            layout = {"fill_value": attrs.pop("_FillValue", None) if model == "NETCDF4_CLASSIC" else None}
            if model.startswith("NETCDF4") and len(dims) == 3:
                layout |= {"compression": pick(rng, [None, "zlib"]), "complevel": rng.integers(1, 9)}
                layout |= {"chunksizes": rng.integers(1, 6, 3), "fletcher32": pick(rng, [False, True])}
            node = file.createGroup(group) if group and name in ("heat", "crs", "height") else file
            variable = node.createVariable(name, values.dtype, dims, **layout)
            variable.setncatts(attrs)
            variable.set_auto_maskandscale(False)
            variable.set_auto_chartostring(False)
            variable[...] = values
        if model.startswith("NETCDF3") and "lon" in variables:
            file["lon"].setncattr("mistyped_fill", np.nan)
            # Given text, netCDF4 frees its encoded copy of the first name before it uses that.
            file["lon"].renameAttribute(b"mistyped_fill", b"_FillValue")
        if model == "NETCDF4":
            _add_netcdf4_types(file.createGroup("more/deeper"))


def _add_netcdf4_types(group):
    group.setncattr_string("one", "a string")
    group.several = ["a", "bé"]
    group.createDimension("row", None), group.createDimension("none", None)
    group.createVariable("words", str, ("row",))[:2] = np.array(["één", ""], object)
    group.createVariable("word", str, ())[...] = np.array("alone", object)
    group.createVariable("empty", "f4", ("none", "lat"))
    group.createVariable("large", ">u8", ("row",), endian="big", fill_value=False)[:] = [2**63 + 1, 1]
    group.createVariable("square", "u1", ("lat", "lat"))[:2] = 200
    sky = group.createEnumType("u1", "sky_t", {"clear": 0, "cloud": 1})
    group.createVariable("sky", sky, ("lat",))[:2] = [1, 0]
    ragged = group.createVariable("ragged", group.createVLType("i4", "ragged_t"), ("row",))
    ragged[0], ragged[1] = np.arange(3, dtype="i4"), np.arange(1, dtype="i4")
    pair = group.createCompoundType(np.dtype([("a", "i2"), ("b", "f8")]), "pair_t")
    group.createVariable("pairs", pair, ("row",))[:] = np.array([(1, 2.5), (3, 4.5)], pair.dtype)


def write_zarr(path, variables, rng, version, group=""):
    root = zarr.create_group(path, zarr_format=version, attributes={"title": "é", "nested": {"a": [1, None]}})
    root.create_group("more", attributes={"kept": True}).create_array("plain", data=np.arange(4, dtype="u8"))
    node = root.create_group(group) if group else root
    for name, (dims, values, attrs) in variables.items():
        attrs = {key: np.asarray(value).tolist() for key, value in attrs.items()}
        chunks = tuple(rng.integers(2, 6, len(dims)).tolist())
        layout = {"chunks": chunks, "compressors": pick(rng, [None, "auto"])}
        if version == 2:
            layout |= {"fill_value": attrs.pop("_FillValue", None), "order": pick(rng, "CF")}
            layout["chunk_key_encoding"] = {"name": "v2", "separator": pick(rng, "./")}
            attrs["_ARRAY_DIMENSIONS"] = dims
        else:
            layout |= {
                "dimension_names": dims,
                "shards": pick(rng, [None, tuple(2 * n for n in chunks)]) or None,
            }
            if values.dtype.kind == "f":
                attrs.pop("_FillValue", None)
        node.create_array(name, data=values, attributes=attrs, **layout)
    if rng.random() < 0.5:
        zarr.consolidate_metadata(path)


def write_hdf5(path, variables, rng, group=""):
    with h5py.File(path, "w") as file:
        file.attrs.update({"title": "é", "fixed": np.bytes_("abc"), "one": np.array([3], "u1")})
        node = file.require_group(group or "/")
        for name, (dims, values, attrs) in variables.items():
            layout = {"compression": pick(rng, ["gzip", "lzf"]), "shuffle": True, "maxshape": (None, 5, 7)}
            node.create_dataset(
                name, data=values, **(layout if len(dims) == 3 and rng.random() < 0.7 else {})
            )
            node[name].attrs.update(attrs)
        for axis, dim in enumerate(DIMS):
            node[dim].make_scale(dim)
            node["heat"].dims[axis].attach_scale(node[dim])
            node["other"].dims[axis].attach_scale(node[dim])
        file["more/fixed"], file["more/note"], file["more/words"] = np.bytes_("a note"), "a note", ["a", "bé"]
        file["more/pairs"] = np.array([(1, 2.5)], [("a", ">i2"), ("b", "f8")])
        file["more/nothing"], file["more/link"] = h5py.Empty("f4"), h5py.SoftLink("/more/note")
        file["more"].attrs.update({"points_to": node["lat"].ref, "flag": True})


def exact(value):
    """A value that compares equal only if the types and the bits do."""
    value = np.asarray(value)
    if value.dtype.kind == "O":
        return [exact(item) if isinstance(item, np.ndarray) else repr(item) for item in value.ravel()]
    return value.dtype.str, value.shape, repr(value.tolist()) if value.dtype.names else value.tobytes()


def netcdf_state(path):
    state = {}
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        nodes = [file]
        for node in nodes:
            nodes.extend(node.groups.values())
            dims = [(name, len(dim), dim.isunlimited()) for name, dim in node.dimensions.items()]
            state[node.path.strip("/")] = {"model": file.data_model, "dims": dims, **_netcdf_attrs(node)}
            for name, v in node.variables.items():
                layout = v.dimensions, v.chunking(), v.filters(), v.endian()
                described = {"type": str(v.datatype), "values": exact(v[...]), "layout": layout}
                state[f"{node.path}/{name}".strip("/")] = described | _netcdf_attrs(v)
    return state


def _netcdf_attrs(node):
    return {f"@{key}": exact(node.getncattr(key, encoding="latin-1")) for key in node.ncattrs()}


def zarr_state(path):
    root = zarr.open_group(path, mode="r", use_consolidated=False)
    state = {}
    for name, node in [("", root), *sorted(root.members(None))]:
        state[name] = {f"@{key}": repr(value) for key, value in node.attrs.items()}
        if isinstance(node, zarr.Array):
            files = sorted(file for file in (path / name).rglob("*") if file.is_file())
            state[name]["values"] = {str(file.relative_to(path)): file.read_bytes() for file in files}
            state[name]["layout"] = (
                node.chunks,
                node.shards,
                len(node.compressors),
                node.metadata.encode_chunk_key((0, 1)),
            )
    return state


def hdf5_state(path):
    state = {}
    with h5py.File(path) as file:
        names = [""]
        file.visit_links(names.append)
        for name in names:
            node = file[name or "/"]
            state[name] = {
                f"@{key}": file[value].name if isinstance(value, h5py.Reference) else exact(value)
                for key, value in node.attrs.items()
                if key not in ("DIMENSION_LIST", "REFERENCE_LIST")
            }
            if isinstance(node, h5py.Dataset):
                scales = [[scale.name for scale in axis.values()] for axis in node.dims] if node.shape else []
                layout = node.chunks, node.maxshape, node.compression, node.shuffle, scales
                state[name] |= {
                    "values": exact(node[()]),
                    "layout": layout,
                    "link": type(file.get(name, getlink=True)),
                }
    return state
