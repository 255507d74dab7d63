"""Checking motifs at proposed places, and letting the places compete for pixels."""

from typing import Any, NamedTuple

import numpy as np

from distfrag._answers.motifs.kernels.anchors import LANES
from distfrag._runtime.kernels.jit import inline, lean_kernel
from distfrag._runtime.kernels.simd import lane_sum, load, maximum, minimum, splat, store

PHASES = 4  # Steps in which a motif moves between one pixel and the next.
WHOLE = 0.9  # An occurrence with this share of its pixels in sight counts as not hidden.
_LEAST_IN_SIGHT = 0.35  # Of the pixels that lie in the image and that no other occurrence has taken.
_NATS_PER_EDGE = 0.5  # Of the outline of a hidden part.
_HIDING_NATS = 100  # Parts of small things resemble each other, so a part must tell much.
_MOST_TRIES = 24
_FARTHEST_PHASE = 0.75  # In pixels.
_PHASE_RIDGE = 8  # In scatters. It keeps noise from moving a motif that has few slopes.
_LEAST_GAIN = 0.1  # Of the error, for phases to be believed.
_CAUTION = 8
STRICTNESS = 4  # What the errors of a ragged figure count for in its score.
_DOUBTFUL = 1.4  # In limits.
_LEAST_FREE, _LEAST_FREE_OF_FIGURE = 0.1, 0.35  # Of its detail.
_SAMPLED_VECTORS = 56  # Of a large motif, about, while it moves.
_CAP = 6  # On a pixel's error while it moves, in limits.
_HOPELESS = 0.8  # Of the cap.

# A motif's planes. Each channel has three more: the content, and its slopes down and across.
CHECKED, SUPPORT, DETAIL, PIXEL_LIMIT, CONTENT = range(5)

LAYOUT = np.dtype(
    [
        ("start", np.int64),
        ("height", np.int64),
        ("width", np.int64),  # Whole vectors.
        ("area", np.float32),  # Checked pixels.
        ("support_area", np.float32),
        ("scatter", np.float32),  # The part of the limit on the error that does not grow with contrast.
        ("distortion", np.float32),
        ("limit", np.float32),  # On the mean squared error of a whole occurrence.
        ("is_figure", np.bool_),  # It lies on a flat ground.
        ("give", np.float32),  # The share by which it may be stronger or fainter, as ink is.
        ("rate", np.float32),  # Nats that a whole occurrence saves.
        ("price", np.float32),  # Nats that its place costs.
    ],
    align=True,
)
PLACE = np.dtype(
    [
        ("motif", np.int32),
        ("image", np.int32),
        ("top", np.int32),
        ("left", np.int32),
        ("down", np.int32),  # In phases.
        ("across", np.int32),
        ("misfit", np.float32),  # A figure's error, as a share of the energy of the pixels.
        ("boldness", np.float32),  # The share of its relief that is added to it.
        ("score", np.float32),
        ("excused", np.float32),  # What its score is spared for ink that lies beside it.
        ("error", np.float32),
        ("visible", np.float32),
        ("detail", np.float32),  # The share of the motif's detail that is in sight.
        ("hidden", np.float32),  # The share of its pixels in the image that disagree.
    ],
    align=True,
)


class Bank(NamedTuple):
    layouts: np.ndarray
    planes: np.ndarray
    grounds: np.ndarray


class Picture(NamedTuple):
    """Pixels (image, channel, y, x), and 1 where they are valid (image, y, x).

    Each row starts and ends with an invalid vector. The helpers below take one image, without that axis.
    """

    pixels: np.ndarray
    valid: np.ndarray


class Board(NamedTuple):
    """What the places kept so far have taken, laid out as `Picture.valid`. Owners count from 1."""

    free: np.ndarray
    owners: np.ndarray
    errors: np.ndarray


class Study(NamedTuple):
    """One place that is being judged, with a row above and below and a vector before and after.

    `agreement` and `sight` are 1 or -1 on its checked pixels in the image, and 0 elsewhere.
    """

    errors: np.ndarray
    agreement: np.ndarray
    sight: np.ndarray


@inline
def _all(value: float) -> Any:
    return splat(np.float32(value), LANES)


@inline
def _positive(values: Any) -> Any:
    """Return 1 in the lanes that are above zero, and 0 in the others."""
    return minimum(maximum(values * _all(1e12), _all(0)), _all(1))


@inline
def _columns(layout: np.record, left: int | np.int64, width: int) -> range:
    """Return the first columns of a motif's vectors that meet a picture's rows."""
    return range(max(0, -left // LANES * LANES), min(layout.width, width - 2 * LANES - left), LANES)


@inline
def _cut_error(
    picture: Picture, planes: np.ndarray, layout: np.record, top: int | np.int64, left: int | np.int64
) -> float:
    """Return the mean squared error on some rows of a place, each pixel's as a share of a cap, 1 at most."""
    channels, height, width = picture.pixels.shape
    size, step = layout.height * layout.width, 1 + layout.height * layout.width // (LANES * _SAMPLED_VECTORS)
    total = seen = _all(0)
    cap = _CAP * layout.limit * channels
    for column in _columns(layout, left, width):
        for row in range(max(0, -top), min(layout.height, height - top), step):
            here, there = (
                (top + row) * width + left + column + LANES,
                layout.start + row * layout.width + column,
            )
            errors = _all(0)
            for channel in range(channels):
                content = load(planes, there + (CONTENT + 3 * channel) * size, LANES)
                gap = load(picture.pixels, here + channel * height * width, LANES) - content
                errors = errors + gap * gap
            weights = load(planes, there, LANES) * load(picture.valid, here, LANES)
            total, seen = total + weights * minimum(errors, _all(cap)), seen + weights
    count = lane_sum(seen)
    return lane_sum(total) / (count * cap) if count else 1.0


@inline
def _errors(picture: Picture, bank: Bank, layout: np.record, place: np.record, here: int, there: int) -> Any:
    """Return a vector of squared errors, as means over the channels."""
    channels, height, width = picture.pixels.shape
    planes, size, errors = bank.planes, layout.height * layout.width, _all(0)
    for channel in range(channels):
        at = there + (CONTENT + 3 * channel) * size
        down, across = load(planes, at + size, LANES), load(planes, at + 2 * size, LANES)
        moved = down * _all(place.down / PHASES) + across * _all(place.across / PHASES)
        content = load(planes, at, LANES)
        if layout.give:
            content = content + (content - _all(bank.grounds[place.motif, channel])) * _all(place.boldness)
        gap = load(picture.pixels, here + channel * height * width, LANES) - content + moved
        errors = errors + gap * gap
    return errors * _all(1 / channels)


@inline
def _phase(shift: float) -> int:
    return int(np.rint(PHASES * min(max(shift, -_FARTHEST_PHASE), _FARTHEST_PHASE)))


@inline
def _score(picture: Picture, bank: Bank, layout: np.record, place: np.record, variance: float) -> float:
    """Fit a place's phases and boldness, and return the energy that it explains less its errors.

    That is minus infinity if the pixels that agree are few, or far past the limit.
    """
    channels, height, width = picture.pixels.shape
    planes, size, share = bank.planes, layout.height * layout.width, _all(1 / channels)
    energy = misfit = seen = agreeing = error = overlap = beside = _all(0)
    down_pull = across_pull = down_squares = across_squares = products = _all(0)
    for column in _columns(layout, place.left, width):
        for row in range(max(0, -place.top), min(layout.height, height - place.top)):
            here = (place.top + row) * width + place.left + column + LANES
            there = layout.start + row * layout.width + column
            errors = reliefs = gap_relief = gap_down = gap_across = downs = acrosses = both = _all(0)
            for channel in range(channels):
                at = there + (CONTENT + 3 * channel) * size
                down, across = load(planes, at + size, LANES), load(planes, at + 2 * size, LANES)
                values = load(picture.pixels, here + channel * height * width, LANES)
                gap = load(planes, at, LANES) - values
                relief = values - _all(bank.grounds[place.motif, channel])
                errors, reliefs = errors + gap * gap, reliefs + relief * relief
                gap_relief = gap_relief + gap * relief
                gap_down, gap_across = gap_down + gap * down, gap_across + gap * across
                downs, acrosses, both = downs + down * down, acrosses + across * across, both + down * across
            weights = load(planes, there, LANES) * load(picture.valid, here, LANES)
            unshifted = (errors - (downs + acrosses) * _all(0.5)) * share
            agrees = weights * _positive(load(planes, there + PIXEL_LIMIT * size, LANES) - unshifted)
            energy, misfit = energy + weights * reliefs, misfit + weights * errors
            overlap = overlap + weights * gap_relief
            if layout.give:
                beside = beside + (weights - weights * load(planes, there + SUPPORT * size, LANES)) * errors
            seen, agreeing, error = seen + weights, agreeing + agrees, error + agrees * errors
            down_pull, across_pull = down_pull + agrees * gap_down, across_pull + agrees * gap_across
            down_squares, across_squares = down_squares + agrees * downs, across_squares + agrees * acrosses
            products = products + agrees * both
    count, p, q = lane_sum(agreeing), lane_sum(down_pull), lane_sum(across_pull)
    ridge = _PHASE_RIDGE * layout.scatter
    a, b, c = lane_sum(down_squares) + ridge, lane_sum(across_squares) + ridge, lane_sum(products)
    place.down, place.across = (
        _phase((b * p - c * q) / (a * b - c * c)),
        _phase((a * q - c * p) / (a * b - c * c)),
    )
    y, x = place.down / PHASES, place.across / PHASES
    gain = (2 * (y * p + x * q - y * x * c) - y * y * a - x * x * b) / channels
    left = lane_sum(error) / channels
    if gain < _LEAST_GAIN * left:
        place.down, place.across, gain = 0, 0, 0.0
    eased = 0.0
    if layout.give:  # The motif's own relief is that of the pixels plus the gap.
        pull = -lane_sum(overlap + misfit)
        own = lane_sum(energy + overlap + overlap + misfit) + layout.scatter
        place.boldness = min(max(pull / own, -layout.give), layout.give)
        eased = place.boldness * (2 * pull - place.boldness * own) / channels
    if count <= _LEAST_IN_SIGHT * lane_sum(seen) or left - gain - eased > _DOUBTFUL * layout.limit * count:
        return -np.inf
    if not layout.is_figure:
        return variance * count - 2 * (left - gain)
    whole, relief_energy = lane_sum(misfit) / channels - gain - eased, lane_sum(energy) / channels
    place.misfit = whole / (relief_energy + 1)
    if layout.give:  # Ink beside it may be the next letter's, and counts neither for it nor against it.
        place.excused = (STRICTNESS - 1) * lane_sum(beside) / channels
        return relief_energy - STRICTNESS * whole + place.excused
    # Unusual errors count for more, or a large figure would take the place of two small ones like it.
    return relief_energy - 2 * whole - _CAUTION * max(whole - layout.scatter * lane_sum(seen), 0)


@lean_kernel
def settle(stack: Picture, bank: Bank, places: np.ndarray, variance: float) -> None:
    """Move each place downhill in its error, and score it. A hopeless one scores minus infinity."""
    for i in range(len(places)):
        place = places[i]
        picture = Picture(stack.pixels[place.image], stack.valid[place.image])
        layout, place.score = bank.layouts[place.motif], -np.inf
        best, way, failures = np.inf, 0, 0
        y, x = np.int64(place.top), np.int64(place.left)
        # The four ways are tried in turn, each for as long as it leads down, until none does.
        for _ in range(_MOST_TRIES):
            error = _cut_error(picture, bank.planes, layout, y, x)
            if error < best:
                place.top, place.left, best, failures = y, x, error, 0
            else:
                way, failures = (way + 1) % 4, failures + 1
            if best > _HOPELESS or failures == 4:
                break
            y, x = place.top + (way == 0) - (way == 2), place.left + (way == 1) - (way == 3)
        if best <= _HOPELESS:
            place.score = _score(picture, bank, layout, place, variance)


@inline
def _free_detail(free: np.ndarray, planes: np.ndarray, layout: np.record, place: np.record) -> float:
    height, width = free.shape
    total = _all(0)
    for column in _columns(layout, place.left, width):
        for row in range(max(0, -place.top), min(layout.height, height - place.top)):
            detail = load(
                planes, layout.start + (DETAIL * layout.height + row) * layout.width + column, LANES
            )
            total = total + detail * load(
                free, (place.top + row) * width + place.left + column + LANES, LANES
            )
    return lane_sum(total)


@inline
def _compare(picture: Picture, bank: Bank, layout: np.record, place: np.record, study: Study) -> None:
    """Fill the study's errors and agreement."""
    planes, (height, width) = bank.planes, picture.valid.shape
    size, stride = layout.height * layout.width, layout.width + 2 * LANES
    for at in range(0, (layout.height + 2) * stride, LANES):
        store(study.agreement, at, _all(0))
        store(study.sight, at, _all(0))
    for column in _columns(layout, place.left, width):
        for row in range(max(0, -place.top), min(layout.height, height - place.top)):
            here = (place.top + row) * width + place.left + column + LANES
            there, at = layout.start + row * layout.width + column, (row + 1) * stride + column + LANES
            errors = _errors(picture, bank, layout, place, here, there)
            agrees = _positive(load(planes, there + PIXEL_LIMIT * size, LANES) - errors)
            weights = load(planes, there, LANES) * load(picture.valid, here, LANES)
            store(study.errors, at, errors)
            store(study.agreement, at, weights * (agrees + agrees - _all(1)))


@inline
def _judge(free: np.ndarray, planes: np.ndarray, layout: np.record, place: np.record, study: Study) -> bool:
    """Say whether the free pixels in sight keep the limit on the error, and pay for their place.

    A pixel is hidden where most of the pixels round it disagree. Outside figures, whose strokes may be a
    pixel wide, it is hidden too if it and two neighbours do.
    """
    height, width = free.shape
    size, stride = layout.height * layout.width, layout.width + 2 * LANES
    own_votes = _all(0 if layout.is_figure else 4)
    inside = shown = unclaimed = used = edges = error = detail = total = squares = _all(0)
    for column in _columns(layout, place.left, width):
        for row in range(max(0, -place.top), min(layout.height, height - place.top)):
            there, at = layout.start + row * layout.width + column, (row + 1) * stride + column + LANES
            votes = _all(0.5)
            for near in range(9):
                votes = votes + load(study.agreement, at + (near // 3 - 1) * stride + near % 3 - 1, LANES)
            own = load(study.agreement, at, LANES)
            weights = own * own
            in_sight = weights * _positive(votes + own_votes * minimum(own, _all(0)))
            sight = in_sight + in_sight - weights
            store(study.sight, at, sight)
            is_free = load(free, (place.top + row) * width + place.left + column + LANES, LANES)
            for back in (1, stride):
                edges = edges - is_free * minimum(sight * load(study.sight, at - back, LANES), _all(0))
            counted, content = in_sight * is_free, load(planes, there + CONTENT * size, LANES)
            inside, shown = inside + weights, shown + in_sight
            unclaimed, used = unclaimed + weights * is_free, used + counted
            error = error + counted * load(study.errors, at, LANES)
            detail = detail + counted * load(planes, there + DETAIL * size, LANES)
            total, squares = total + counted * content, squares + counted * content * content
    count = lane_sum(used)
    if count <= _LEAST_IN_SIGHT * lane_sum(unclaimed):
        return False
    place.error, place.detail = lane_sum(error) / count, lane_sum(detail)
    place.hidden = 1 - lane_sum(shown) / lane_sum(inside)
    if count >= WHOLE * layout.area:
        return place.error <= layout.limit
    contrast = lane_sum(squares) / count - (lane_sum(total) / count) ** 2
    price = (
        layout.price + _NATS_PER_EDGE * lane_sum(edges) + (_HIDING_NATS if place.hidden > 1 - WHOLE else 0)
    )
    limit = min(layout.limit, layout.scatter + layout.distortion * contrast, 2 * layout.scatter)
    return layout.rate * place.detail**2 > price and place.error <= limit


@inline
def _paint(
    board: Board, planes: np.ndarray, layout: np.record, place: np.record, study: Study, owner: int
) -> None:
    """Give a place its pixels. It takes those that others own if its error on them all is the smaller."""
    height, width = board.free.shape
    size, stride = layout.height * layout.width, layout.width + 2 * LANES
    excess = painted = _all(0)
    is_whole = _all(1 if place.hidden <= 1 - WHOLE else 0)
    for painting in range(2):
        wins = _all(1 if lane_sum(excess) < 0 else 0)
        for column in _columns(layout, place.left, width):
            for row in range(max(0, -place.top), min(layout.height, height - place.top)):
                here = (place.top + row) * width + place.left + column + LANES
                there, at = layout.start + row * layout.width + column, (row + 1) * stride + column + LANES
                sight, errors = load(study.sight, at, LANES), load(study.errors, at, LANES)
                support = load(planes, there + SUPPORT * size, LANES) * sight * sight
                owners, others = load(board.owners, here, LANES), load(board.errors, here, LANES)
                owned = minimum(owners, _all(1))
                if not painting:
                    excess = excess + support * owned * (errors - others)
                    continue
                taken = support * (owned * wins + (_all(1) - owned) * maximum(sight, is_whole))
                left = _all(1) - taken
                store(board.owners, here, left * owners + taken * _all(owner))
                store(board.errors, here, left * others + taken * errors)
                store(board.free, here, load(board.free, here, LANES) * maximum(left, _all(0) - sight))
                painted = painted + taken
    place.visible = lane_sum(painted) / layout.support_area


@lean_kernel
def claim(stack: Picture, bank: Bank, places: np.ndarray, boards: Board, study: Study) -> None:
    """Take the places in order. Those that hold are painted on the board, and get a `visible` above zero."""
    planes, count = bank.planes, 0
    for i in range(len(places)):
        place = places[i]
        layout, image = bank.layouts[place.motif], place.image
        picture = Picture(stack.pixels[image], stack.valid[image])
        board = Board(boards.free[image], boards.owners[image], boards.errors[image])
        share = _free_detail(board.free, planes, layout, place)
        least = _LEAST_FREE_OF_FIGURE if layout.is_figure else _LEAST_FREE
        # Ragged figures resemble each other in part, so they may hardly overlap.
        if share > 0.75 or (not layout.give and share > least and layout.rate * share * share > layout.price):
            _compare(picture, bank, layout, place, study)
            if _judge(board.free, planes, layout, place, study):
                _paint(board, planes, layout, place, study, count + 1)
                count += place.visible > 0
