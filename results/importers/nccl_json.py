"""The file that nccl-tests writes with -J."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from collbench.core.errors import UsageError
from collbench.results.importers.launches import (
    Launch,
    LoggedDevice,
    NotALog,
    Reading,
    checked_figure,
    library_version,
    op_of_program,
)
from collbench.results.importers.lines import date_in

LARGEST_JSON = 2**28
_RESULTS = re.compile(r'"results"\s*:\s*\[')
_GAP = re.compile(r"[\s,]*")
# A bandwidth of no time is written as C prints it, which is not JSON.
_NOT_FINITE = re.compile(r'(?<=":)-?(?:nan|inf)(?=[,}])')


def read_json(text: str, name: str) -> Iterator[Launch]:
    if len(text) > LARGEST_JSON:
        raise NotALog(f"{name} is past the limit of 256 MiB for a JSON file")
    if '"nccl_version"' not in text:
        raise NotALog(f"{name} is JSON, but not what nccl-tests writes with -J")
    try:
        for document in _documents(_NOT_FINITE.sub("null", text)):
            yield _launch(document, name)
    except KeyError as error:
        raise UsageError(f"{name} is damaged: it lacks {error}") from error
    except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError) as error:
        raise UsageError(f"{name} is damaged: {error}") from error


def _documents(text: str) -> Iterator[dict[str, Any]]:
    while text := text.lstrip():
        try:
            document, end = json.JSONDecoder().raw_decode(text)
        except json.JSONDecodeError:
            if ('"end_time"' in text and text.rstrip().endswith("}")) or not (results := _RESULTS.search(text)):
                raise
            document, end = _up_to_the_cut(text, results.end()), len(text)
        yield document
        text = text[end:]


def _up_to_the_cut(text: str, position: int) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(text[:position] + "]}")
    with suppress(json.JSONDecodeError):
        while gap := _GAP.match(text, position):
            result, position = json.JSONDecoder().raw_decode(text, gap.end())
            document["results"].append(result)
    return document


def _launch(document: dict[str, Any], name: str) -> Launch:
    config = document["config"]
    launch = Launch(
        where=name,
        op=op_of_program(document["args"][0]),
        started=date_in(document.get("start_time", "")),
        iterations=_count(config["iterations"]),
        first_bytes=_count(config["minimum_bytes"]),
        last_bytes=_count(config["maximum_bytes"]),
        versions={"nccl": library_version(int(document["nccl_version"]))},
        environment=dict(entry.split("=", 1) for entry in document.get("env", ()) if "=" in entry),
        failure="; ".join(filter(None, document.get("errors", ()))) or None,
        ended="out_of_bounds" in document,
        wrong_in_footer=bool(_figure(document.get("out_of_bounds", {}).get("count"))),
    )
    for kind in ("factor", "bytes"):
        if f"step_{kind}" in config:
            launch.step = _count(config[f"step_{kind}"]), kind
    if config.get("graph"):
        launch.mode = "graph"
    if config.get("blocking_collectives") in ("true", True):
        launch.mode = "blocking"
    for entry in config.get("devices", ()):
        host, bus, model = (entry[key].strip() for key in ("hostname", "device_hex", "device_info"))
        launch.add_device(
            _count(entry["rank"]),
            LoggedDevice(host, _count(entry["device"]), bus, model, _count(entry.get("group", 0))),
        )
    for result in document.get("results", ()):
        for in_place, key in ((False, "out_of_place"), (True, "in_place")):
            if result.get(key):
                launch.readings.append(_reading(result, result[key], in_place))
    return launch


def _reading(result: dict[str, Any], half: dict[str, Any], in_place: bool) -> Reading:
    wrong = _figure(half.get("nwrong"))
    return Reading(
        size_bytes=int(_figure(result["size"]) or 0),
        count=_count(result["count"]),
        dtype=str(result["type"]),
        redop=str(result["redop"]),
        root=int(result["root"]),
        in_place=in_place,
        time_us=None if "cpu_time" in half else _figure(half["time"]),
        host_us=_figure(half.get("cpu_time")),
        algbw=_figure(half["alg_bw"]),
        busbw=_figure(half["bus_bw"]),
        checked=wrong is not None,
        wrong=bool(wrong),
        wrong_elements=None if wrong is None else round(wrong),
    )


def _count(value: Any) -> int:
    return int(checked_figure(int(value)) or 0)


def _figure(value: Any) -> float | None:
    return None if value is None else checked_figure(float(value))
