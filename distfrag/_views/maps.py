"""`export maps`, for the stores of a folder."""

from distfrag._data.exports.maps import MapsJob, exported_names
from distfrag._data.rows.relatives import stores_in
from distfrag._kinds import KINDS
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job
from distfrag._runtime.options import ExportOptions
from distfrag._runtime.stores.folder import Location, folder_at
from distfrag._runtime.stores.store import Store, is_store, open_store


def _stores_at(location: Location) -> list[Store]:
    """Return one store, or a folder's stores that have maps: those named after their kinds, if any are."""
    folder = folder_at(location)
    if not is_store(location):
        names = {f"{kind}.zarr" for kind in KINDS}.intersection(folder.names())
        named = [open_store(folder.path(name)) for name in sorted(names)]
        if stores := (named if any(map(exported_names, named)) else stores_in(folder)):
            return stores
    return [open_store(location)]


def maps_job(options: ExportOptions) -> Job:
    if options.patches is not None:
        raise InputError("`patches` does not apply to maps; leave it out")
    return MapsJob(
        _stores_at(options.input),
        options.output,
        format=options.format,
        values=options.values,
        overwrite=options.overwrite,
    )
