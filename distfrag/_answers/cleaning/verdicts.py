"""From pairs to verdicts: which are copies, which image of a family is best, and what is dropped."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from distfrag._answers.alignment.comparing import SLIP, areas, covering, inverses, is_plain, slips, trust
from distfrag._answers.cleaning.candidates import LEAST_AREA
from distfrag._answers.cleaning.flaws import NONE, damage
from distfrag._answers.cleaning.matching import CANDIDATE

LEAST_COVER = 0.75  # Of a dropped image, so much lies inside the one that is kept for it.

_EDITED_USUAL, _SLIPPED_USUAL, _ALIKE_USUAL = 1.3, 0.6, 1.8
_MOST_OFF, _SLIPPED_OFF = 0.4, 0.05
_EVEN_WORST, _MOSTLY_ALIKE, _TWO_TONES = 1.5, 0.25, 0.85
_LEAST_BLOCKS, _SLIP_PIXELS = 20, 2
_LEAST_SHOWN = 0.6  # Of a dropped image, so much is both inside the kept one and unchanged.
_OVERLAID_WORST, _OVERLAID_OFF, _ONE_SIDED = 8, 0.02, 0.45
_MOST_EDITS, _MOST_OVERLAYS = 9, 3  # Of one picture. Of one with many plain copies, a few more.
_SAME_AREA, _SAME_SIZE, _SAME_DAMAGE = 1.03, 1.05, 1.06


def _graph(n_images: int, firsts: np.ndarray, seconds: np.ndarray) -> coo_array:
    return coo_array((np.ones(len(firsts), bool), (firsts, seconds)), shape=(n_images, n_images))


def _components(n_images: int, pairs: np.ndarray) -> np.ndarray:
    return np.asarray(
        connected_components(_graph(n_images, pairs["image"], pairs["other"]), directed=False)[1]
    )


def _greatest(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return for each item the greatest value of those that share its label."""
    most = np.zeros(len(labels), values.dtype)
    np.maximum.at(most, labels, values)
    return np.asarray(most[labels])


def _steps_below_best(values: np.ndarray, labels: np.ndarray, step: float) -> np.ndarray:
    return np.searchsorted(step ** np.arange(1, 400), _greatest(values, labels) / np.maximum(values, 1e-30))


def _composed(later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    return np.asarray((later[:, :, :, None] * earlier[:, None]).sum(axis=2))


@dataclass(frozen=True)
class Verdicts:
    """What the `pairs` so far imply. Images from `n_own` on are kept already, in another collection."""

    pairs: np.ndarray
    measures: np.ndarray
    flaws: np.ndarray
    n_own: int

    @cached_property
    def _slips(self) -> np.ndarray:
        return slips(self.pairs["pose"])

    @cached_property
    def _has_detail(self) -> np.ndarray:
        """A lone spot matches any other once it is moved and stretched, and so does a silhouette's edge."""
        is_silhouette = (self.measures["white"] + self.measures["black"])[self.pairs["image"]] > _TWO_TONES
        return np.asarray(
            self.pairs["n_blocks"] >= _LEAST_BLOCKS * np.where(is_silhouette & (self._slips > 0), 3, 1)
        )

    @cached_property
    def _is_plain(self) -> np.ndarray:
        """Coarse JPEG raises the usual error too, but a look-alike also has some block that is far off."""
        usual, worst, n_blocks = (self.pairs[name] for name in ("usual", "worst", "n_blocks"))
        is_even = (worst <= _EVEN_WORST * trust(n_blocks) ** 2) & (self._slips == 0)
        return np.asarray(
            (is_plain(usual, worst, n_blocks) | is_even) & (self._has_detail | (self._slips == 0))
        )

    @cached_property
    def _is_overlaid(self) -> np.ndarray:
        return np.asarray((self.pairs["worst"] > _OVERLAID_WORST) & (self.pairs["off"] > _OVERLAID_OFF))

    @cached_property
    def _is_edited(self) -> np.ndarray:
        """Say of each pair whether it differs no more than retouching or a caption would make it.

        An edit keeps the frame exactly, or cuts a good deal from it. If the frame has only slipped a little,
        and the pixels differ too, this is a second exposure or another thing of the same make.
        """
        usual, off, n_blocks = (self.pairs[name] for name in ("usual", "off", "n_blocks"))
        sides = np.minimum(self.measures["height"], self.measures["width"])[self.pairs["other"]]
        has_slipped = (self._slips > 0) & (self._slips < np.maximum(SLIP, _SLIP_PIXELS / sides))
        is_near = usual <= np.where(has_slipped, _SLIPPED_USUAL, _EDITED_USUAL) * trust(n_blocks)
        most_off = np.where(has_slipped, _SLIPPED_OFF, _MOST_OFF) * trust(n_blocks) ** 4
        return np.asarray(is_near & (off <= most_off) & self._has_detail)

    @cached_property
    def has_look_alikes(self) -> np.ndarray:
        """Say of each image whether it is one of many that resemble each other without being plain copies.

        Cells of one make, or forms of one layout, differ no more than edited copies do. But the copies of one
        picture are few, or else mostly plain copies of each other.
        """
        n_images, is_plain = len(self.measures), self._is_plain
        crowds = _components(n_images, self.pairs[self.pairs["usual"] <= _ALIKE_USUAL])

        def exceeds(is_joined: np.ndarray, most: int) -> np.ndarray:
            kinds = _components(n_images, self.pairs[is_joined])
            n_kinds = np.bincount(crowds[np.unique(kinds, return_index=True)[1]])[crowds]
            return np.asarray(n_kinds > most + np.sqrt(_greatest(np.bincount(kinds)[kinds], crowds)))

        return exceeds(is_plain, _MOST_EDITS) | exceeds(
            is_plain | (self._is_edited & ~self._is_overlaid), _MOST_OVERLAYS
        )

    @cached_property
    def _is_copy(self) -> np.ndarray:
        """A caption is in one of the two. Where each shows what the other lacks, something has moved.

        In a collection of look-alikes any two may be twins of one make, so edits must be slight.
        """
        is_stark = self._is_overlaid & (self.pairs["worst"] > 2 * _OVERLAID_WORST)  # Clipping is milder.
        has_moved = is_stark & (np.abs(self.pairs["added"]) < _ONE_SIDED)
        is_edited = self._is_edited & ~has_moved & ~self.has_look_alikes[self.pairs["image"]]
        if self.has_look_alikes.mean() > _MOSTLY_ALIKE:
            is_edited &= self.pairs["usual"] <= _SLIPPED_USUAL
        return np.asarray(self._is_plain | is_edited)

    @cached_property
    def _copies(self) -> np.ndarray:
        """The pairs that show the same picture, each both ways round."""
        forth = self.pairs[self._is_copy]
        back = forth.copy()
        back["image"], back["other"] = forth["other"], forth["image"]
        back["pose"], back["border"] = inverses(forth["pose"]), -forth["border"]
        return np.concatenate([forth, back])

    @cached_property
    def _families(self) -> np.ndarray:
        return _components(len(self.measures), self._copies)

    @cached_property
    def _poses(self) -> np.ndarray:
        """The pose of each image on the first of its family, through a tree of copies."""
        root, copies = len(self.measures), self._copies
        firsts = np.unique(self._families, return_index=True)[1]
        graph = _graph(
            root + 1, np.r_[copies["image"], np.full(len(firsts), root)], np.r_[copies["other"], firsts]
        )
        parents = breadth_first_order(graph.tocsr(), root)[1]
        parents[root], poses = root, np.tile(np.eye(3), (root + 1, 1, 1))
        steps = copies[parents[copies["image"]] == copies["other"]]
        poses[steps["image"]] = steps["pose"]
        while len(climbing := np.flatnonzero(parents != root)):
            poses[climbing] = _composed(poses[parents[climbing]], poses[climbing])
            parents[climbing] = parents[parents[climbing]]
        return poses[:root]

    @cached_property
    def ranks(self) -> np.ndarray:
        """The best of a family is first: the most complete, then the largest, then the least damaged.

        Of an image with a border only the inside counts, and the border is damage, as a caption is.
        """
        overlaid, numbers = self.pairs[self._is_copy & self._is_overlaid], np.arange(len(self.measures))
        harm = damage(self.measures)
        harm[np.where(overlaid["added"] > 0, overlaid["other"], overlaid["image"])] *= 4
        inside, bordered = np.ones(len(numbers)), self._copies[self._copies["border"] > 0]
        inside[bordered["other"]] = areas(bordered["pose"])
        harm = _steps_below_best(1 / np.where(inside < 1, 4 * harm, harm), self._families, _SAME_DAMAGE)
        extent = _steps_below_best(inside * areas(self._poses), self._families, _SAME_AREA)
        size = _steps_below_best(inside * self.measures["pixels"], self._families, _SAME_SIZE)
        return np.argsort(np.lexsort((harm, size, extent, self.flaws != NONE, numbers < self.n_own)))

    def _may_keep(self, images: np.ndarray) -> np.ndarray:
        return np.asarray((images >= self.n_own) | (self.flaws[images] == NONE))

    @cached_property
    def matches(self) -> tuple[np.ndarray, np.ndarray]:
        """The image that is kept for each, or -1, and their similarity. The best are kept first."""
        copies, ranks = self._copies, self.ranks
        keeper, dropped, sizes = copies["image"], copies["other"], areas(copies["pose"])
        cover = np.where(copies["border"] > 0, 1, covering(copies["pose"]))
        is_leak = (
            keeper >= self.n_own
        )  # A leak may also be the whole of which the other collection has a crop.
        cover[is_leak] = np.maximum(cover[is_leak], covering(inverses(copies["pose"][is_leak])))
        is_shown = (
            (cover >= LEAST_COVER) & (cover * (1 - copies["off"]) >= _LEAST_SHOWN) & (sizes * LEAST_AREA <= 1)
        )
        claims = copies[
            is_shown & self._may_keep(keeper) & (ranks[keeper] < ranks[dropped]) & (dropped < self.n_own)
        ]
        claims = claims[np.argsort(ranks[claims["image"]], kind="stable")]
        match, similarity = [-1] * len(ranks), np.full(len(ranks), np.nan)
        for image, other, value in claims[["image", "other", "similarity"]].tolist():
            if match[image] < 0 and match[other] < 0:
                match[other], similarity[other] = image, round(value, 4)
        return np.array(match), similarity

    def _best(self, images: np.ndarray) -> np.ndarray:
        """Return the best of these in each family."""
        images = images[np.argsort(self.ranks[images])]
        return np.asarray(images[np.unique(self._families[images], return_index=True)[1]])

    def heads(self) -> np.ndarray:
        """Mark the best image of each family that is so large that its landmarks found only each other."""
        own = self._families[: self.n_own]
        is_head = np.zeros(len(self.measures), bool)
        is_head[self._best(np.flatnonzero(np.bincount(own)[own] >= 3))] = True
        return is_head

    def challenges(self, has_led: np.ndarray) -> np.ndarray:
        """Pair each family's best kept image that has not yet led with those still in doubt, and mark it.

        A copy of a copy is dropped only once it has been compared with the image that is kept.
        """
        match, numbers = self.matches[0], np.arange(len(self.measures))
        leaders = self._best(np.flatnonzero((match < 0) & ~has_led & self._may_keep(numbers)))
        leader_of = np.full(len(numbers), -1)
        leader_of[self._families[leaders]] = leaders
        leader = leader_of[self._families]
        is_settled = (match >= 0) & has_led[match]
        images = np.flatnonzero(
            (leader >= 0) & (self.ranks[leader] < self.ranks) & ~is_settled & (numbers < self.n_own)
        )
        has_led[leaders] = True
        candidates = np.zeros(len(images), CANDIDATE)
        candidates["image"], candidates["other"] = images, leader[images]
        candidates["pose"] = _composed(inverses(self._poses[leader[images]]), self._poses[images])
        return candidates
