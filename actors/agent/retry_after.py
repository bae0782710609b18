"""How long an HTTP server asks to be left alone."""

import math
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz


def retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds_each in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            seconds = float(value) * seconds_each
        except ValueError:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date and date[0] <= 9999 else math.nan
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None
