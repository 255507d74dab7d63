import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray

import distfrag
from distfrag import InputError, plot
from distfrag._answers.segments.view import segment_colours
from distfrag._methods.fragments.view_patches import flatten
from tests.explorer.folders import FLAWED


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def pictures(figure):
    return [np.asarray(image.get_array()) for axes in figure.axes for image in axes.images]


def test_curves_and_centres(finished):
    stored = xarray.open_zarr(finished / "kmeans.zarr").compute()
    criterion, length, _ = (axes.lines[0].get_ydata() for axes in plot.curves(finished).axes)
    np.testing.assert_array_equal(criterion, stored.history)
    np.testing.assert_array_equal(length, distfrag.load(finished / "fragments.zarr").merge_lengths_)
    largest = np.argsort(-stored.cluster_size.values, kind="stable")[:3]
    np.testing.assert_array_equal(pictures(plot.centers(finished, count=3)), stored.centers[largest].round())


def test_members_and_outliers_are_placed_and_their_names_stay_text(finished):
    stored = xarray.open_zarr(finished / "kmeans.zarr").compute()
    patches = distfrag.open_patches(finished / "patches.zarr").values
    nearest = np.where(stored.labels == 1, stored.held_out_distance, np.inf).argmin()
    np.testing.assert_array_equal(pictures(plot.members(finished, 1, count=2))[0], patches[nearest])
    figure = plot.outliers(finished, count=2)
    assert "top 24, left 36" in figure.axes[0].get_title()
    assert figure.axes[0].get_title().count("$") == 2
    figure.savefig(io.BytesIO())  # As mathematics, the name would not parse.


def test_patches_and_their_trees(finished):
    patch = distfrag.open_patches(finished / "patches.zarr").values[200]
    code, model = (
        distfrag.load(finished / "fragments.zarr").code_.take([200]),
        distfrag.load(finished / "syntax.zarr"),
    )
    original, decoded, error, fragments, labels = pictures(plot.patches(finished, 200))
    np.testing.assert_array_equal(original, patch)
    np.testing.assert_array_equal(decoded, code.decode()[0])
    np.testing.assert_array_equal(error, abs(patch - decoded.astype(int)))
    top = dict(model.code_.leaf_labels(200)[[0, -1]].T.tolist())
    for colours, expected in [(fragments, lambda leaf: leaf), (labels, top.get)]:
        pairs = set(
            zip(
                map(bytes, colours.reshape(-1, 3)),
                map(expected, code.fragment_maps().ravel().tolist()),
                strict=True,
            )
        )
        assert len(pairs) == len({colour for colour, _ in pairs}) == len({label for _, label in pairs})
    figure = plot.tree(finished, 200)
    assert len(pictures(figure)) == len(flatten(model.tree(200))) > len(top)
    assert len({tuple(image.get_extent()) for image in figure.axes[0].images}) == len(pictures(figure))


def test_one_label_across_patches(finished):
    top_sets = distfrag.load(finished / "syntax.zarr").code_.top_sets()
    symbol = min(top_sets[200])
    holders = {f"patch {i}" for i, labels in enumerate(top_sets) if symbol in labels}
    figure = plot.label(finished, symbol, count=6)
    assert f"is in {len(holders)} of 240 patches" in figure.get_suptitle()
    titles = [axes.get_title() for axes in figure.axes]
    assert len(holders.intersection(titles)) == min(6, len(holders))
    assert any(title.endswith(".png") for title in titles)


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda folder: plot.patches(folder, 240), "from 0 to 239"),
        (lambda folder: plot.patches(folder, [0.5]), "patch numbers"),
        (lambda folder: plot.patches(folder, 0, levels=[999]), "no level 999"),
        (lambda folder: plot.members(folder, 4), "no cluster 4"),
        (lambda folder: plot.label(folder, 10**9), "none of the 240"),
        (lambda folder: plot.tree(folder / "fragments.zarr", 0), "no syntax.zarr"),
        (lambda folder: plot.outliers(folder / "patches.zarr"), "no kmeans.zarr"),
        (lambda folder: plot.curves(folder / "patches.zarr"), "no curve"),
        (lambda folder: plot.motifs(folder), "no motifs.zarr"),
        (lambda folder: plot.copies(folder), "no near copies"),
        (lambda folder: plot.centers(distfrag.KMeans()), "save"),
    ],
)
def test_bad_requests_are_named(finished, draw, cause):
    with pytest.raises(InputError, match=cause):
        draw(finished)


def test_a_motif_is_outlined_where_it_lies(pictured):
    model = distfrag.load(pictured / "motifs.zarr")
    gallery, support = pictures(plot.motifs(pictured)), model.motifs_[1].support
    assert len(gallery) == len(model.motifs_)
    np.testing.assert_array_equal(gallery[1][support, 0], model.motifs_[1].content[support])
    figure, labels = plot.motif(pictured, 1, count=2), np.asarray(model.predict(pictured / "stamps.zarr"))
    outlined = [axes for axes in figure.axes if axes.collections]
    assert len(outlined) == 2
    for axes in outlined:
        rows, columns = np.nonzero(labels[int(axes.get_title().rpartition(" ")[2])] == 1)
        corners = np.concatenate(axes.collections[0].get_segments())
        assert corners.min(axis=0).tolist() == [columns.min(), rows.min()]
        assert corners.max(axis=0).tolist() == [columns.max() + 1, rows.max() + 1]


def test_segments_novelty_and_words(pictured):
    labels = np.asarray(distfrag.load(pictured / "segments.zarr").predict(pictured / "halves.zarr"))
    image, colours, *_ = pictures(plot.segments(pictured, count=2))
    np.testing.assert_array_equal(image, np.load(pictured / "halves.npy")[0])
    np.testing.assert_array_equal(colours[..., :3], segment_colours(labels[0]))
    heat = np.asarray(distfrag.load(pictured / "novelty.zarr").maps(pictured / "surfaces.zarr"))
    figure = plot.novelty(pictured, count=2)
    assert figure.axes[0].get_title() == f"surfaces.npy, page {FLAWED}"
    np.testing.assert_array_equal(pictures(figure)[2], heat[FLAWED])
    words = distfrag.load(pictured / "words.zarr").words_
    assert np.corrcoef(np.ravel(pictures(plot.words(pictured))[3]), words[3].ravel())[0, 1] > 0.99
    with pytest.raises(InputError, match="no motif 99"):
        plot.motif(pictured, 99)
    with pytest.raises(InputError, match="from 0 to 1"):
        plot.segments(pictured, opacity=50)


def test_vectors_and_their_copies_go_by_their_ids(curated):
    assert plot.outliers(curated, count=1).axes[0].get_title().startswith("<b>7</b>\n")
    titles = [axes.get_title() for axes in plot.copies(curated, count=1).axes]
    assert titles == ["<b>50</b>\ndropped, 0.002829 from", "<b>3</b>\nkept"]
