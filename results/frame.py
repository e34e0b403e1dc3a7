"""`collbench.load`: runs as a pandas DataFrame."""

import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa

from collbench.results.exporters.parquet import arrow_table
from collbench.results.history.folders import read_each, run_folders
from collbench.results.listing import find_run
from collbench.results.reader import read_run

# Without these, a column of integers with a null in it would turn to floats.
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


def load_frame(path: Path) -> pd.DataFrame:
    passed_over: list[str] = []
    folders = run_folders(find_run(path, keeps_folder=True))
    tables = list(read_each(folders, lambda folder: arrow_table(read_run(folder)), passed_over))
    for text in passed_over:
        warnings.warn(f"passed over: {text}", stacklevel=3)
    frame: pd.DataFrame = pa.concat_tables(tables).to_pandas(types_mapper=_NULLABLE.get)
    return frame
