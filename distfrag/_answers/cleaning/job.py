"""The jobs of `clean`, which reads thumbnails, reviews them and writes a report, and of `export review`."""

import logging
from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np

from distfrag._answers.alignment.comparing import inverses
from distfrag._answers.cleaning import thumbnails
from distfrag._answers.cleaning.candidates import CandidateSearch, are_plausible
from distfrag._answers.cleaning.checks import PAIR, Check
from distfrag._answers.cleaning.flaws import BLANK, COPY, LEAK, PROBLEMS, UNREADABLE, find_flaws
from distfrag._answers.cleaning.gallery import Gallery
from distfrag._answers.cleaning.options import CleanOptions
from distfrag._answers.cleaning.store import KIND, review_table, write_review
from distfrag._answers.cleaning.thumbnails import BYTES_PER_IMAGE, ThumbnailsJob
from distfrag._answers.cleaning.verdicts import Verdicts
from distfrag._data.files.names import input_names
from distfrag._runtime.chain import Chain
from distfrag._runtime.errors import InputError
from distfrag._runtime.job import Job, plan_job
from distfrag._runtime.memory import MemoryPlan, plan_memory
from distfrag._runtime.options import ExportOptions, Location, Summary
from distfrag._runtime.remote import is_web
from distfrag._runtime.shuffle import PIECE_BYTES
from distfrag._runtime.stores.directory_destination import Directory, DirectoryDestination
from distfrag._runtime.stores.file_destination import FileDestination
from distfrag._runtime.stores.folder import Folder, folder_at
from distfrag._runtime.stores.output import Output
from distfrag._runtime.stores.store import CHECKPOINTS, Store, is_store, open_store
from distfrag._runtime.stores.store_destination import StoreDestination
from distfrag._runtime.tables import SUFFIXES, plan_table, write_table
from distfrag._views.report.job import report_stage, require_report_or_nothing

_OWN, _AGAINST, _REVIEW = "thumbnails.zarr", "against.zarr", "review.zarr"
_MOST_ROUNDS = 6
_LEAST_NORM = 50  # Fewer images are judged together with those that they are cleaned against.
_BYTES_PER_CANDIDATE, _BYTES_PER_PARCEL = 700, 128

_log = logging.getLogger("distfrag")


class Collection(NamedTuple):
    """Images to clean against: all of a store's `thumbnails`, or those that their `review` keeps."""

    thumbnails: Store
    review: Store | None = None

    def is_kept(self) -> np.ndarray:
        count = self.thumbnails["thumbnails"].shape[0]
        return np.ones(count, bool) if self.review is None else self.review["keep"].read()[:count]


def open_review(location: Location) -> Store:
    return open_store(location if is_store(location) else folder_at(location).path(_REVIEW), KIND)


def _cleaned(name: str) -> Collection | None:
    """Return the collection of a folder that `clean` wrote, or None for any other input."""
    if is_web(name):
        return None
    folder = folder_at(name.rstrip("/").removesuffix(_REVIEW) or ".")
    if not is_store(folder.path(_OWN)):
        return None
    found = Collection(open_store(folder.path(_OWN), thumbnails.KIND), open_review(str(folder)))
    if found.review and found.review.inputs["thumbnails"] != found.thumbnails.fingerprint:
        raise InputError(
            f"{found.review} was not made from {found.thumbnails}; run `distfrag clean` on those images again"
        )
    return found


def _plan_review(n_images: int, n_pixels: int, n_candidates: int = 0) -> MemoryPlan:
    """An image sends four thumbnails of `n_pixels` through a shuffle, or as many bytes of landmarks."""
    return plan_memory(
        "looking for copies",
        driver_bytes=BYTES_PER_IMAGE // 2 * n_images + _BYTES_PER_CANDIDATE * n_candidates,
        task_bytes=8 * min(PIECE_BYTES, 4 * n_images * (n_pixels + _BYTES_PER_PARCEL)),
        cure="clean fewer files at a time",
    )


def _untried(candidates: np.ndarray, tried: np.ndarray, n_images: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each new pair once, with the lower number as its `image`, and the keys of all pairs so far."""
    candidates = candidates[are_plausible(candidates["pose"])]
    flipped = np.flatnonzero(candidates["image"] > candidates["other"])
    candidates["pose"][flipped] = inverses(candidates["pose"][flipped])
    candidates["image"], candidates["other"] = np.sort([candidates["image"], candidates["other"]], axis=0)
    candidates = candidates[np.argsort(-candidates["votes"], kind="stable")]
    keys, firsts = np.unique(candidates["image"] * n_images + candidates["other"], return_index=True)
    return candidates[firsts[~np.isin(keys, tried)]], np.union1d(tried, keys)


def _find_copies(gallery: Gallery, verdicts: Verdicts, is_wanted: np.ndarray, scratch: Folder) -> Verdicts:
    """Search all images, and then go on with what each round's verdicts leave in doubt."""
    n_images, tried, has_led = gallery.n_images, np.empty(0, np.int64), np.zeros(gallery.n_images, bool)
    searched = np.zeros(n_images, bool)
    for number in range(_MOST_ROUNDS):
        folder, memory = scratch / str(number), _plan_review(n_images, gallery.n_pixels, len(tried))
        candidates = [verdicts.challenges(has_led)] if number else []
        is_wanted = verdicts.heads() if number else is_wanted
        if not np.array_equal(is_wanted, searched):
            candidates.append(CandidateSearch(gallery, searched := is_wanted, folder, memory).run())
        if not candidates:
            break
        asked, tried = _untried(np.concatenate(candidates), tried, n_images)
        if len(asked):
            pairs = Check(gallery, folder, _plan_review(n_images, gallery.n_pixels, len(tried))).run(asked)
            verdicts = Verdicts(
                np.concatenate([verdicts.pairs, pairs]), verdicts.measures, verdicts.flaws, gallery.n_own
            )
        elif not sum(map(len, candidates)):
            break
    return verdicts


def _unreadable(gallery: Gallery) -> list[dict[str, str]]:
    own = gallery.stores[0]
    failures = own["failure"].read()
    images = np.flatnonzero(failures != "")
    reasons = {each["file"]: each["reason"] for each in own.summary["skipped"]}
    reasons |= zip(gallery.origins(images)[0], failures[images], strict=True)
    return [{"file": file, "reason": reason} for file, reason in reasons.items()]


def _are_also_own(gallery: Gallery) -> np.ndarray:
    """Say of each image to clean against whether it is also an input, and so would leak from itself."""
    origins = (
        list(zip(*gallery.origins(np.arange(gallery.n_images)), strict=True)) if gallery.stores[1:] else []
    )
    own = set(origins[: gallery.n_own])
    is_own = np.array([origin in own for origin in origins[gallery.n_own :]], bool)
    if is_own.any():
        _log.warning(
            "%s images of `against` are among the inputs, and count as inputs only", f"{is_own.sum():,}"
        )
    return is_own


class ReviewJob(Job):
    destination: StoreDestination

    def __init__(self, own: Store, against: Sequence[Collection], output: Location) -> None:
        self._gallery, self._against = Gallery([own, *(each.thumbnails for each in against)]), against
        inputs = {"thumbnails": own.fingerprint}
        for number, (others, review) in enumerate(against, 1):
            inputs |= {f"against {number}": others.fingerprint} | (
                {f"review {number}": review.fingerprint} if review else {}
            )
        self.destination = StoreDestination(
            output, KIND, settings={}, inputs=inputs, overwrite=False, reads=self._gallery.stores
        )

    def work(self, output: Output) -> Summary:
        gallery, n_own, measures = self._gallery, self._gallery.n_own, self._gallery.measures()
        flaws = find_flaws(measures, measures[:n_own] if n_own >= _LEAST_NORM else measures)
        is_wanted = np.concatenate([np.ones(n_own, bool), *(each.is_kept() for each in self._against)])
        is_wanted &= ~np.isin(flaws, [BLANK, UNREADABLE])
        is_wanted[n_own:] &= ~_are_also_own(gallery)
        verdicts = Verdicts(np.empty(0, PAIR), measures, flaws, n_own)
        verdicts = _find_copies(gallery, verdicts, is_wanted, output.folder / CHECKPOINTS / "search")
        match, similarity = (each[:n_own] for each in verdicts.matches)
        problems = np.select([match >= n_own, match >= 0], [LEAK, COPY], flaws[:n_own].astype(int))
        n_groups = write_review(output, gallery, problems, match, similarity)
        if n_crowded := np.count_nonzero(verdicts.has_look_alikes[:n_own]):
            _log.warning(
                "%s images have many look-alikes, so only their plain copies are dropped; one with a caption "
                "or much retouching is kept",
                f"{n_crowded:,}",
            )
        if n_lost := np.count_nonzero(flaws[n_own:] == UNREADABLE):
            _log.warning(
                "%s images of `against` could not be read, so their copies are not found", f"{n_lost:,}"
            )
        counts = np.bincount(problems, minlength=len(PROBLEMS))
        counts[UNREADABLE] += len(gallery.stores[0].summary["skipped"])
        return {
            "n_images": int(counts.sum()),
            "n_kept": int(counts[0]),
            "problems": dict(zip(PROBLEMS[1:], counts[1:].tolist(), strict=True)),
            "n_groups": n_groups,
            "n_pairs_aligned": len(verdicts.pairs),
            "passed_over": gallery.stores[0].summary["passed_over"],
            "skipped": _unreadable(gallery),
            **{
                f"against {number}": str(each.thumbnails)
                for number, each in enumerate(self._against, 1)
                if each.review
            },
        }


class CleanChain(Chain):
    def __init__(self, options: CleanOptions) -> None:
        self.options, self.force, folder = options, options.force, folder_at(options.output)
        given = {
            name: _cleaned(name) for name in ([] if options.against is None else input_names(options.against))
        }
        self._cleaned = [each for each in given.values() if each]
        files = {
            _OWN: input_names(options.inputs),
            _AGAINST: [name for name, each in given.items() if not each],
        }
        self._readers = {
            store: ThumbnailsJob(names, folder.path(store), options, options.force)
            for store, names in files.items()
            if names
        }
        stores = [store for each in self._cleaned for store in each if store]
        inputs = (
            [job.destination.inputs for job in self._readers.values()],
            [store.fingerprint for store in stores],
        )
        self.destination = DirectoryDestination(
            options.output,
            [*self._readers, _REVIEW],
            {**options.recorded(), "inputs": inputs},
            overwrite=options.overwrite,
            reads=[*files[_OWN], *files[_AGAINST], *stores],
        )

    def plan(self) -> None:
        require_report_or_nothing(self.destination.place / "report.html")
        shapes = [each.thumbnails["thumbnails"].shape for each in self._cleaned]
        for name, reader in self._readers.items():
            if self.check_stage(reader) is None:
                plan_job(reader)
                shapes.append(reader.shape)
            else:
                shapes.append(open_store(self.destination.directory().path(name))["thumbnails"].shape)
        _plan_review(sum(shape[0] for shape in shapes), max(shape[1] for shape in shapes))

    def work(self, output: Directory) -> Summary:
        read = [self.run_stage(output, reader) for reader in self._readers.values()]
        own, *others = (open_store(output.path(name)) for name in self._readers)
        review = ReviewJob(own, [*map(Collection, others), *self._cleaned], output.path(_REVIEW))
        summary = self.run_stage(output, review)
        summary["seconds"] += sum(each["seconds"] for each in read)
        return {**summary, "report": self.run_stage(output, report_stage(output, 0))}


class ExportJob(Job):
    destination: FileDestination

    def __init__(self, options: ExportOptions) -> None:
        if options.patches is not None:
            raise InputError("`patches` does not apply to a review; leave it out")
        self._store = open_review(options.input)
        self.destination = FileDestination(
            options.output, SUFFIXES, overwrite=options.overwrite, reads=[self._store]
        )

    def plan(self) -> None:
        plan_table(self.destination.suffix, compiles=False)

    def work(self, output: IO[bytes]) -> Summary:
        n_rows = write_table(review_table(self._store), output, self.destination.suffix)
        return {"path": str(self.destination), "n_images": n_rows, "n_kept": self._store.summary["n_kept"]}
