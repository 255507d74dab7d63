"""The view of clusters: their centres, their typical and least typical members, and the outliers."""

import itertools
from collections.abc import Iterator

import numpy as np

from distfrag._methods.kmeans.extremes import find_extremes
from distfrag._methods.kmeans.store import ranking_of
from distfrag._runtime.stores.arrays import StoredArray
from distfrag._runtime.stores.store import Store
from distfrag._views.report.display import (
    Tone,
    at_full_contrast,
    centre_tone,
    image_shape,
    picture_uri,
    thinning,
)
from distfrag._views.report.entries import Entry, size_of
from distfrag._views.report.listing import LARGEST_SIDE, THUMBNAIL_SIDE, Listing
from distfrag._views.report.view import Curve, Figure, RowsView, curve
from distfrag._views.report.wording import brief, counted
from distfrag._views.results import Results

_TYPICAL, _UNTYPICAL, _OUTLIERS, _MOST_CLUSTERS = 8, 4, 24, 1024
_CENTRE_SHARE, _MEMBER_SHARE = 0.1, 0.25


def row_facts(store: Store) -> dict[str, StoredArray]:
    return {"cluster": store["labels"], "distance": ranking_of(store)} if "labels" in store else {}


def centre_pictures(store: Store, numbers: np.ndarray, tone: Tone) -> Iterator[tuple[int, np.ndarray]]:
    """Yield some clusters' numbers and pictures, a chunk at a time. Whitened centres are drawn as shapes."""
    centres = store["shapes" if "shapes" in store else "centers"]
    shape = image_shape(centres.shape[1:])
    step = thinning(shape, LARGEST_SIDE)
    if store.settings["loss"] == "kl":  # Its centres are histograms that sum to one.
        tone = centre_tone(centres.read_chunk(0), tone.bands)
    for chunk in np.unique(numbers // centres.chunk_rows):
        some = numbers[numbers // centres.chunk_rows == chunk]
        values = centres.take(some).reshape(-1, *shape)[:, ::step, ::step]
        pictures = at_full_contrast(values, tone.bands) if "shapes" in store else map(tone, values)
        yield from zip(some.tolist(), pictures, strict=True)


class ClustersView(RowsView):
    share = _CENTRE_SHARE + _MEMBER_SHARE

    def figures(self) -> list[Figure]:
        found = self.store.summary
        error = "divergence" if "divergence" in found else "mse"
        ending = "converged" if found["converged"] else "not converged"
        remark = f"{error} {brief(found[error])}, {ending} in {counted(found['n_iter'], 'step')}"
        if found.get("ignored_share"):
            remark += f"; {found['ignored_share']:.1%} of the rows were too far to move a centre"
        return [Figure("Clusters", brief(found["n_clusters"]), remark)]

    def curves(self) -> list[Curve]:
        return curve("k-means criterion", "step", self.store["history"].read())

    def entry(self, listing: Listing) -> Entry:
        sizes = self.store["cluster_size"].read()
        clusters = self._centres(listing, sizes)
        outliers = self._add_members(listing, clusters) if "labels" in self.store else []
        return {
            "clusters": clusters,
            "outliers": outliers,
            "allClusters": len(sizes),
            "areShapes": "shapes" in self.store,
            "clusterSizes": np.quantile(sizes, [0, 0.5, 1]).tolist(),
        }

    def _centres(self, listing: Listing, sizes: np.ndarray) -> list[Entry]:
        """Return as many clusters as fit, the largest first."""
        order = np.argsort(-sizes, kind="stable")[:_MOST_CLUSTERS]
        pictures = centre_pictures(self.store, order, listing.tone) if listing.tone else iter(())
        looks = {number: {"picture": picture_uri(each, THUMBNAIL_SIDE)} for number, each in pictures}
        keeping = listing.beyond(_CENTRE_SHARE)
        entries = (
            {
                "id": number,
                "size": sizes[number].item(),
                **looks.get(number, {}),
                "typical": [],
                "untypical": [],
            }
            for number in order.tolist()
        )
        return list(itertools.takewhile(lambda entry: listing.admit([entry], keeping), entries))

    def _add_members(self, listing: Listing, clusters: list[Entry]) -> list[Entry]:
        """Give the clusters as many members as there is room for. Return the least typical rows of all."""
        numbers = np.array([cluster["id"] for cluster in clusters], np.int64)
        extremes = find_extremes(
            self.store, numbers, nearest=_TYPICAL, farthest=_UNTYPICAL, overall=_OUTLIERS
        )
        keeping = listing.beyond(_MEMBER_SHARE)
        farthest = listing.thumbnails(extremes.overall["patch"].tolist())
        outliers = [entry for entry in farthest if listing.admit([entry], keeping)]

        # The outliers are as a rule the busiest patches, so their size is a safe guess.
        affordable = int(
            min(listing.most_listed, (listing.left - keeping) * len(farthest) / size_of(farthest))
        )
        n_far = min(_UNTYPICAL, max(1, affordable // max(1, 3 * len(numbers))))
        members = [extremes.of_cluster(number) for number in numbers[: max(0, affordable) // 3].tolist()]
        members = [(near[: 2 * n_far], far[:n_far]) for near, far in members]
        wanted = [patch for near, far in members for patch in near + far]
        entries = dict(zip(wanted, listing.thumbnails(wanted), strict=True))
        for cluster, (near, far) in zip(clusters, members, strict=False):
            if not listing.admit([entries[patch] for patch in near + far], keeping):
                break
            cluster.update(typical=[entries[p] for p in near], untypical=[entries[p] for p in far])

        # The clusters take turns, so that each gets a picture of its first member before any of its second.
        turns = itertools.zip_longest(*(each["typical"] + each["untypical"] for each in clusters))
        listing.listed += [*outliers, *filter(None, itertools.chain.from_iterable(turns))]
        listing.least_typical = [entry["id"] for entry in outliers]
        return outliers


def clusters_view(results: Results) -> ClustersView | None:
    return ClustersView(results["kmeans"]) if "kmeans" in results else None
