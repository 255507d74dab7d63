"""Which images may be copies of which, in three passes whose work grows as the number of images.

1. Landmarks go to buckets by their leading bits, once for each of their two words.
2. A bucket is sorted, and each landmark is compared with a fixed number of neighbours in that order.
3. Each image's matches vote for other images and their poses, and the best few become candidates.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from distfrag._answers.alignment.comparing import areas, covering, inverses
from distfrag._answers.cleaning.gallery import Gallery, counted_blocks
from distfrag._answers.cleaning.landmarks import LANDMARK
from distfrag._answers.cleaning.matching import CANDIDATE, FARTHEST, MATCH, REACH, match_sorted, vote
from distfrag._runtime.memory import MemoryPlan
from distfrag._runtime.shuffle import Receipt, Shuffle, even_buckets, pass_once
from distfrag._runtime.stores.folder import Folder

LEAST_AREA = 0.1  # A crop that is a smaller share of an image is no copy of it.

_WORDS = ("even", "odd")
_KEY_BITS, _PLACE_BITS, _SAMPLED_BLOCKS = 16, 24, 8
_LEAST_VOTES = 24
_LEAST_COVER = 0.6
_MOST_OWN, _MOST_OLD = 4, 5  # Candidates for an image. So many are enough to show that it has look-alikes.


def are_plausible(poses: np.ndarray) -> np.ndarray:
    """Say whether one image lies mostly inside the other, and is not tiny there. The poses may be rough."""
    with np.errstate(all="ignore"):
        sizes, cover = areas(poses), np.maximum(covering(poses), covering(inverses(poses)))
        return np.asarray((np.minimum(sizes, 1 / sizes) >= 0.8 * LEAST_AREA) & (cover >= _LEAST_COVER))


def _in_order(landmarks: np.ndarray, word: str) -> np.ndarray:
    """Sort by the leading bits of a word, and ties as they came."""
    keys = landmarks[word] >> _PLACE_BITS << _PLACE_BITS | np.arange(len(landmarks), dtype=np.uint64)
    return landmarks.take((np.sort(keys) % (1 << _PLACE_BITS)).astype(np.intp))


@dataclass(frozen=True)
class CandidateSearch:
    """A search among the images that are `is_wanted`. Its scratch files go in `folder`."""

    gallery: Gallery
    is_wanted: np.ndarray
    folder: Folder
    memory: MemoryPlan

    def _by_word(self) -> list[Shuffle]:
        """Landmarks are far from evenly spread over their bits, so a sample sets the buckets."""
        blocks = np.unique(self.gallery.block_of(np.flatnonzero(self.is_wanted)))
        blocks = blocks[:: -(-len(blocks) // _SAMPLED_BLOCKS)]
        sample = np.concatenate(
            [self.gallery.landmarks(block, self.is_wanted) for block in blocks], dtype=LANDMARK
        )
        each = LANDMARK.itemsize * np.count_nonzero(self.is_wanted) / len(np.unique(sample["image"]))
        step = 1 << (64 - _KEY_BITS)
        counts = {
            word: np.bincount((sample[word] // step).astype(int), minlength=1 << _KEY_BITS) for word in _WORDS
        }
        return [
            Shuffle(self.folder, word, LANDMARK, word, even_buckets(each * counts[word]), step)
            for word in _WORDS
        ]

    def _send(self, even: Shuffle, odd: Shuffle, block: int) -> Receipt:
        landmarks = [self.gallery.landmarks(block, self.is_wanted)]
        return Receipt(even.write(block, landmarks), odd.write(block, landmarks))

    def _matches_in(self, landmarks: np.ndarray) -> Iterator[np.ndarray]:
        n_own, (even, odd, images) = (
            self.gallery.n_own,
            (landmarks[name].copy() for name in (*_WORDS, "image")),
        )
        for wants_own in (True, False) if self.is_wanted[n_own:].any() else (True,):
            nearest = np.full((len(landmarks), 2), (FARTHEST + 1) << 32)
            match_sorted(even, odd, images, n_own, wants_own, np.empty(2 * REACH + 1, np.int64), nearest)
            places = np.flatnonzero(nearest >> 32 <= FARTHEST)
            distances, likes = np.divmod(nearest.ravel()[places], 1 << 32)
            own, others, matches = (
                landmarks.take(places // 2),
                landmarks.take(likes),
                np.zeros(len(places), MATCH),
            )
            for name in ("image", "box", "slot", "turn"):
                matches[name] = own[name]
            matches["other"], matches["other_box"], matches["other_turn"] = (
                others["image"],
                others["box"],
                others["turn"],
            )
            matches["distance"] = distances
            yield matches

    def _match(self, tasks: list[tuple[Shuffle, list[str], int]], matches: Shuffle, task: int) -> Receipt:
        shuffle, files, bucket = tasks[task]
        pieces = (_in_order(piece, shuffle.key) for piece in shuffle.read_bucket(files, bucket))
        return Receipt(matches.write(task, (each for piece in pieces for each in self._matches_in(piece))))

    def _vote(self, matches: Shuffle, files: list[str], chosen: Shuffle, block: int) -> Receipt:
        found = matches.read_whole(files, block)
        pairs = found["image"] % matches.step * np.int64(self.gallery.n_images) + found["other"]
        candidates = np.empty(len(np.unique(pairs)) + 1, CANDIDATE)
        found = found.take(np.argsort(pairs * 256 + found["distance"], kind="stable"))
        candidates = candidates[: vote(found, _LEAST_VOTES, candidates)]
        candidates = candidates[are_plausible(candidates["pose"])]
        lists = 2 * candidates["image"] + (candidates["other"] >= self.gallery.n_own)
        order = np.lexsort((-candidates["votes"], lists))
        ranks = np.arange(len(order)) - np.searchsorted(lists[order], lists[order])
        return Receipt(
            chosen.write(block, [candidates[order[ranks < np.where(lists[order] % 2, _MOST_OLD, _MOST_OWN)]]])
        )

    def run(self) -> np.ndarray:
        gallery, folder, memory = self.gallery, self.folder, self.memory
        if np.count_nonzero(self.is_wanted) < 2:
            return np.empty(0, CANDIDATE)
        even, odd = self._by_word()
        sent = pass_once(
            folder, "sorting landmarks", gallery.blocks, functools.partial(self._send, even, odd), memory
        )

        matches = Shuffle(
            folder, "matches", MATCH, "image", np.arange(gallery.own_blocks.n_blocks), gallery.block_rows
        )
        tasks = [
            (each, files, bucket)
            for each, files in ((even, sent.files), (odd, sent.side_files))
            for bucket in range(each.n_buckets)
        ]
        work = functools.partial(self._match, tasks, matches)
        matched = pass_once(folder, "matching landmarks", counted_blocks(len(tasks)), work, memory)

        chosen = Shuffle.to_one(folder, "candidates", CANDIDATE, "image")
        work = functools.partial(self._vote, matches, matched.files, chosen)
        files = pass_once(folder, "choosing candidates", gallery.own_blocks, work, memory).files
        for shuffle in (even, odd, matches):
            folder.remove(shuffle.name)
        return chosen.read_whole(files, 0)
