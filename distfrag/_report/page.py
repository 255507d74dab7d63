"""The explorer's page."""

import html
import json
from typing import Any

from distfrag._report.results import Results


def make_page(results: Results, sample: int, bands: Any, seed: int, room: int) -> tuple[str, dict[str, Any]]:
    summaries = json.dumps({kind: store.summary for kind, store in results.stores.items()}, indent=1)
    return f"<pre>{html.escape(summaries)}</pre>", {"stores": list(results.stores), "n_shown": 0}
