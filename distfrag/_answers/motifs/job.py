"""The steps of `motifs`, and of `apply` with motifs."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from distfrag._answers.motifs.finding import plan_finding
from distfrag._answers.motifs.fitting import fit_model, plan_fit
from distfrag._answers.motifs.model import Model
from distfrag._answers.motifs.overlaps import plan_overlaps
from distfrag._answers.motifs.settings import Settings
from distfrag._answers.motifs.store import KIND, write_findings
from distfrag._data.images.collection import Images
from distfrag._data.images.method import ImageMethod
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.options import Summary
from distfrag._runtime.stores.output import Output


@dataclass(frozen=True)
class MotifsMethod(ImageMethod[Model]):
    kind = KIND
    model_type = Model

    checked: Settings

    def settings(self) -> dict[str, Any]:
        return dataclasses.asdict(self.checked)

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.settings)

    def plan_fit(self, images: Images) -> None:
        plan_fit(images, self.checked)

    def fit(self, images: Images, output: Output | None = None) -> Model:
        return fit_model(images, self.checked, output)

    def plan_pass(self, images: Images, model: Model | None = None) -> MemoryPlan:
        plan = plan_finding(images, self.checked.side()) if model is None else model.plan(images)
        plan_overlaps(images)
        return plan

    def stored_bytes(self, images: Images) -> float:
        return 0  # Maps of few labels pack to next to nothing.

    def write_results(self, model: Model, images: Images, output: Output) -> Summary:
        return {**model.summary(), **write_findings(output, model, images)}
