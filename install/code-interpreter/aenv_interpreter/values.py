"""Python values as strict JSON."""

import datetime
import math
import sys
from typing import Any

import numpy


def plain(value: Any) -> Any:
    """NaN, infinities and missing values become null, dates ISO 8601, and whatever else JSON lacks its str()."""
    pandas = sys.modules.get("pandas")
    if value is None or value is numpy.ma.masked or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return None
    if isinstance(value, (bool, int)):
        return value
    if isinstance(value, (float, numpy.floating)):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, dict):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [plain(item) for item in value]
    if isinstance(value, (numpy.ndarray, numpy.integer, numpy.bool_)):
        return plain(value.tolist())
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    return str(value).encode(errors="replace").decode()
