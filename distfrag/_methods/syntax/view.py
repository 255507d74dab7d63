"""What the report's summary says of a grammar. The view of fragments draws its trees."""

from distfrag._views.report.view import Curve, Figure, RowsView, curve
from distfrag._views.report.wording import brief, counted
from distfrag._views.results import Results


class SyntaxView(RowsView):
    def figures(self) -> list[Figure]:
        found = self.store.summary
        made = f"{counted(found['n_rules'], 'rule')}, {counted(found['n_classes'], 'class', 'classes')}"
        return [Figure("Syntax levels", brief(found["n_levels"]), made)]

    def curves(self) -> list[Curve]:
        return curve("Rules made", "syntax level", self.store["rules_per_level"].read())


def syntax_view(results: Results) -> SyntaxView | None:
    return SyntaxView(results["syntax"]) if "syntax" in results else None
