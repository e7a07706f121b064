"""pandas values as plain data and back. pandas is imported only to read one."""

import re
import sys
from typing import Any

from ..errors import ValueRefused

_DTYPE = re.compile(r"(u?int|U?Int|[fF]loat|complex)\d{1,3}|bool(ean)?|object|str(ing)?")
_TIME = re.compile(r"(datetime|timedelta)64\[(s|ms|us|ns)(?:, ([\w/+:-]{1,60}))?\]")


def pandas_kind(value: Any) -> str | None:
    pandas: Any = sys.modules.get("pandas")
    kind = value.__class__
    return (
        kind.__name__
        if pandas and kind in (pandas.DataFrame, pandas.Series, pandas.Timestamp, pandas.Timedelta)
        else None
    )


def as_data(value: Any) -> dict[str, Any]:
    kind = pandas_kind(value)
    if kind in ("Timestamp", "Timedelta"):
        return {"kind": kind, "values": _column(_pandas().Series([value]))}
    if value.attrs:
        raise ValueRefused("its attrs would be lost. Keep them beside it")
    if kind == "Series":
        return {"kind": kind, "name": value.name, "index": _index(value.index), "values": _column(value)}
    values = [_column(value.iloc[:, place]) for place in range(value.shape[1])]
    return {"kind": kind, "columns": _index(value.columns), "index": _index(value.index), "values": values}


def _column(values: Any) -> dict[str, Any]:
    dtype = str(values.dtype)
    if dtype == "category":
        items = values.array
        return {
            "dtype": dtype,
            "items": items.codes.tolist(),
            "of": _column(items.categories),
            "ordered": items.ordered,
        }
    if _TIME.fullmatch(dtype):
        return {"dtype": dtype, "items": values.array.asi8.tolist()}
    if not _DTYPE.fullmatch(dtype):
        raise ValueRefused(f"pandas values of dtype {dtype} are not supported")
    missing = _pandas().NA if dtype != "object" else None
    return {"dtype": dtype, "items": [None if item is missing else item for item in values.tolist()]}


def _index(index: Any) -> dict[str, Any]:
    if isinstance(index, _pandas().RangeIndex):
        return {"names": [index.name], "range": [index.start, index.stop, index.step]}
    levels = [_column(index.get_level_values(level)) for level in range(index.nlevels)]
    return {"names": list(index.names), "levels": levels, "freq": getattr(index, "freqstr", None)}


def from_data(data: dict[str, Any]) -> Any:
    """Where pandas is not installed, the data stays plain, so that a ledger can still be read."""
    try:
        pandas = _pandas()
    except ImportError:
        return data
    if data["kind"] in ("Timestamp", "Timedelta"):
        return _read_column(data["values"])[0]
    index = _read_index(data["index"])
    if data["kind"] == "Series":
        return _read_column(data["values"]).set_axis(index).rename(data["name"])
    columns = {place: _read_column(each) for place, each in enumerate(data["values"])}
    if any(len(column) != len(index) for column in columns.values()):
        raise ValueError("its columns are not as long as its index")
    frame = pandas.DataFrame(columns, index=pandas.RangeIndex(len(index)))
    return frame.set_axis(index).set_axis(_read_index(data["columns"]), axis=1)


def _read_column(column: dict[str, Any]) -> Any:
    pandas, dtype, items = _pandas(), column["dtype"], column["items"]
    if dtype == "category":
        categories = pandas.Index(_read_column(column["of"]))
        return pandas.Series(pandas.Categorical.from_codes(items, categories, column["ordered"]))
    if time := _TIME.fullmatch(dtype):
        times = pandas.Series(pandas.Series(list(items), dtype="int64").to_numpy().view(f"{time[1]}64[{time[2]}]"))
        return times.dt.tz_localize("UTC").astype(dtype) if time[3] else times
    if not _DTYPE.fullmatch(dtype):
        raise ValueError(f"dtype {dtype!r:.30}")
    return pandas.Series(list(items), dtype=dtype)


def _read_index(index: dict[str, Any]) -> Any:
    pandas, names = _pandas(), index["names"]
    if "range" in index:
        return pandas.RangeIndex(*index["range"], name=names[0])
    levels = [_read_column(level) for level in index["levels"]]
    if len(levels) > 1:
        return pandas.MultiIndex.from_arrays(levels, names=names)
    made = pandas.Index(levels[0], dtype=levels[0].dtype, name=names[0], tupleize_cols=False)
    if index["freq"]:
        made.freq = index["freq"]
    return made


def _pandas() -> Any:
    return __import__("pandas")
