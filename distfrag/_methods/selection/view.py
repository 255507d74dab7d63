"""What the report's summary says of a sweep."""

from distfrag._views.report.view import Figure, Table, View
from distfrag._views.report.wording import brief


class SweepView(View):
    def figures(self) -> list[Figure]:
        found = self.store.summary
        return [
            Figure("Sweep", f"k = {found['best_k']}", f"the best of {len(found['table'])} on held-out rows")
        ]

    def tables(self) -> list[Table]:
        found, table = self.store.summary, self.store.summary["table"]
        rows = [list(map(brief, row.values())) for row in table]
        best = [row["k"] for row in table].index(found["best_k"])
        title = "Each number of clusters, judged on held-out rows"
        return [Table(title, list(table[0]), rows, best, found["note"])]
