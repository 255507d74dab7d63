"""A job made of stages, each a job of its own, that fill one directory."""

import contextlib
from collections.abc import Iterator

from distfrag._runtime.errors import InputError, respell
from distfrag._runtime.job import Job, run_job
from distfrag._runtime.options import Options, Summary
from distfrag._runtime.stores.directory_destination import Directory, DirectoryDestination


class Chain(Job):
    """Its `work` gets a `Directory`, makes each stage with paths in it, and hands that to `run_stage`.

    Its `__init__` checks the settings of every stage, and its `plan` covers every stage, so that a late
    one does not fail after hours of the early ones.
    """

    destination: DirectoryDestination
    options: Options

    def check_stage(self, stage: Job) -> Summary | None:
        """Return the summary of a stage if it is finished. If not, `plan_job` may be called on it."""
        assert stage.destination is not None
        self.destination.directory().adopt(stage.destination)
        return stage.destination.check()

    def run_stage(self, directory: Directory, stage: Job) -> Summary:
        assert stage.destination is not None
        directory.adopt(stage.destination)
        return dict(_moved(run_job(stage), directory))

    def respelled(self, message: str, stage: type) -> str:
        """Name the options of a stage as this command does."""
        names = self.options.names_in(stage)
        return respell(
            message, lambda name, value: f"`{'='.join(filter(None, [names.get(name, name), value]))}`"
        )

    @contextlib.contextmanager
    def speaking_for(self, stage: type) -> Iterator[None]:
        """Respell the errors of a stage."""
        try:
            yield
        except InputError as error:
            error.args = (self.respelled(str(error), stage),)
            raise


def _moved(summary: Summary, directory: Directory) -> Summary:
    """Give the path that a stage's file will have, and not that of its draft."""
    if "path" not in summary:
        return summary
    return {**summary, "path": summary["path"].replace(str(directory.folder), str(directory.final), 1)}
