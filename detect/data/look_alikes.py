"""Finding images that show the same thing: neighbouring frames, and resized, mirrored or re-encoded copies.

Two images are look-alikes if their scenes match and their labelled objects do too. The second test keeps apart the
photos of a fixed camera, which share only a background. Each image is compared with a few likely others, so the work
grows with the number of images and not with its square.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from detect.data.fingerprints import THUMBNAIL_SIDE as SIDE
from detect.data.fingerprints import Fingerprints
from detect.structures.table import AnnotationTable
from detect.utils.paths import stem_of

# Each of these is a correlation of fine detail between two aligned thumbnails.
SAME_SCENE = 0.55
SAME_BACKGROUND = 0.5
SAME_PLAIN_SCENE = (0.97, 0.85)  # Shapes on a plain ground look alike by chance. The second is for consecutive files.
SAME_OBJECTS = (0.9, 0.4, 0.2)  # by how many signs of a video there are

PLAIN_SHARE = 0.1  # A background is plain if less than this share of the image is detail in it.
MANY_OBJECTS = 8  # So many do not fall in the same places by chance.
MAX_SHIFT = SIDE // 4

_NEIGHBOURS, _ROUNDS = 3, 4
_LEAST_SIMILARITY = 0.7  # of two descriptors, for their images to be compared at all
_LEAF_SIZE, _TREES = 1024, 4
_PAIRS_AT_ONCE = 1024
_NOISE = 2.0  # grey levels of detail that count as none
_LEAST_OVERLAP = 0.25  # of the labelled cells, for the objects to have stayed about where they were
_HALO = 2  # cells round an object that its detail reaches
_LEAST_BACKGROUND = 0.2  # Where the objects leave less of the image, all of it stands for the background.

_CELLS = np.arange(SIDE)
_COSINES = np.cos(np.pi * np.arange(SIDE)[:, None] * (_CELLS + 0.5) / SIDE).astype(np.float32)


def look_alike_groups(table: AnnotationTable, prints: Fingerprints | None) -> np.ndarray:
    """int64 [N] a group for each image. Copies and chains of look-alikes share one; without `prints`, by name alone."""
    parents = list(range(len(table)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    def join(pairs: Iterable[tuple[int, int]]) -> np.ndarray:
        for first, second in pairs:
            parents[root(first)] = root(second)
        return np.array([root(index) for index in range(len(table))], np.int64)

    # Roboflow names its augmented copies STEM.rf.HASH.
    stems = [stem_of(path) for path in table.paths.tolist()]
    groups = join(_equal_pairs([stem.partition(".rf.")[0] if ".rf." in stem else at for at, stem in enumerate(stems)]))
    if prints is None:
        return groups
    groups = join(_equal_pairs(prints.digests.tolist()))
    groups = join(_look_alike_pairs(table, prints.thumbnails, groups))
    # In a long video a frame's few nearest are all in its own group, so groups then look for other groups.
    for _ in range(_ROUNDS):
        members = np.flatnonzero(np.bincount(groups)[groups] > 1)
        pairs = _look_alike_pairs(table.select(members), prints.thumbnails[members], groups[members], by_name=False)
        before, groups = groups, join((members[first], members[second]) for first, second in pairs)
        if (groups == before).all():
            break
    return groups


def with_look_alike(table: AnnotationTable, prints: Fingerprints, is_training: np.ndarray) -> np.ndarray:
    """bool [N] the images outside the [N] mask `is_training` that look like one inside it."""
    found = np.zeros(len(table), bool)
    for pair in _look_alike_pairs(table, prints.thumbnails, is_training):
        found[list(pair)] = True
    return found & ~is_training


def in_natural_order(names: list[str]) -> list[int]:
    """The indices that sort `names` as frames are numbered, with frame9 before frame10."""
    keys = [re.sub(r"\d+", lambda digits: digits[0].zfill(20), name) for name in names]
    return sorted(range(len(keys)), key=keys.__getitem__)


def perceptual_hashes(thumbnails: np.ndarray) -> np.ndarray:
    """uint8 [N, 32, 32] -> uint8 [N, 32]: 256 bits an image, of which resizing or re-encoding changes few."""
    return np.packbits(_spectra(thumbnails, 16) > 0, axis=1)


def _equal_pairs(keys: list[Any]) -> list[tuple[int, int]]:
    """Each index whose key came before, with the first that has it."""
    firsts: dict[Any, int] = {}
    return [(index, firsts[key]) for index, key in enumerate(keys) if firsts.setdefault(key, index) != index]


def _look_alike_pairs(
    table: AnnotationTable, thumbnails: np.ndarray, groups: np.ndarray, by_name: bool = True
) -> Iterator[tuple[int, int]]:
    """Pairs of look-alikes from different [N] `groups`. With `by_name`, consecutive files are compared too."""
    if len(table) < 2:
        return
    candidates = _candidates(thumbnails, groups, _consecutive_files(table) if by_name else np.zeros((0, 2), np.int64))
    for start in range(0, len(candidates), _PAIRS_AT_ONCE):
        firsts, seconds, mirrored, consecutive = candidates[start : start + _PAIRS_AT_ONCE].T
        ours = _detail(thumbnails[firsts])
        theirs = _detail(np.where(mirrored[:, None, None], thumbnails[seconds, :, ::-1], thumbnails[seconds]))
        ours, theirs = (np.stack([each, _levelled(each)], axis=1) for each in (ours, theirs))
        correlations, shifts = _best_alignments(ours[:, 1], theirs[:, 1])
        for pair in np.flatnonzero(correlations >= SAME_SCENE).tolist():
            our_boxes, their_boxes = _cell_boxes(table, firsts[pair]), _cell_boxes(table, seconds[pair])
            if mirrored[pair]:
                their_boxes = their_boxes[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [SIDE, 0, SIDE, 0]
            their_boxes = their_boxes + np.tile(shifts[pair][::-1], 2)
            aligned = np.roll(theirs[pair], shifts[pair], (1, 2))
            shift, in_a_row = int(np.abs(shifts[pair]).max()), bool(consecutive[pair])
            # A camera that has clearly moved is no fixed one, so then the scene is enough.
            same_objects = shift > 1 or _same_objects(ours[pair, 0], aligned[0], our_boxes, their_boxes, in_a_row)
            boxes = np.vstack([our_boxes, their_boxes])
            if same_objects and _same_background(ours[pair, 1], aligned[1], boxes, shift > 0, in_a_row):
                yield int(firsts[pair]), int(seconds[pair])


def _same_objects(
    ours: np.ndarray, theirs: np.ndarray, our_boxes: np.ndarray, their_boxes: np.ndarray, consecutive: bool
) -> bool:
    """Whether two aligned [32, 32] details agree inside their [K, 4] boxes. Copies need not be labelled alike."""
    our_cells, their_cells = _touched_cells(our_boxes), _touched_cells(their_boxes)
    cells = our_cells | their_cells
    if not cells.any():
        return True
    stayed = bool((our_cells & their_cells).sum() >= _LEAST_OVERLAP * cells.sum())
    many = len(our_boxes) + len(their_boxes) >= 2 * MANY_OBJECTS
    signs_of_video = (consecutive and (stayed or many)) + many
    return _correlation(ours[cells], theirs[cells]) >= SAME_OBJECTS[signs_of_video]


def _same_background(ours: np.ndarray, theirs: np.ndarray, boxes: np.ndarray, moved: bool, consecutive: bool) -> bool:
    """Whether two aligned [32, 32] levelled details agree outside the [K, 4] boxes of both."""
    background = ~_touched_cells(boxes + [-_HALO, -_HALO, _HALO, _HALO])
    if background.mean() < _LEAST_BACKGROUND:
        background[:] = True
    detail = min((each[background] ** 2).sum() for each in (ours, theirs))
    if detail >= PLAIN_SHARE * SIDE**2:
        return _correlation(ours[background], theirs[background]) >= SAME_BACKGROUND
    return not moved and _correlation(ours.ravel(), theirs.ravel()) >= SAME_PLAIN_SCENE[consecutive]


def _consecutive_files(table: AnnotationTable) -> np.ndarray:
    """int64 [P, 2] the images that follow each other by path, or by name if frames were dealt out among folders."""
    paths = table.paths.tolist()
    names = np.array([stem_of(path) for path in paths], object)
    orders = np.array([in_natural_order(paths), in_natural_order(names.tolist())], np.int64)
    steps = np.column_stack([orders[:, :-1].ravel(), orders[:, 1:].ravel()])
    return steps[names[steps[:, 0]] != names[steps[:, 1]]]


def _candidates(thumbnails: np.ndarray, groups: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """int64 [P, 4] the pairs worth comparing: two indices, whether they are mirrored, and whether among `steps`."""
    count = len(thumbnails)
    descriptors = np.concatenate([_descriptors(thumbnails), _descriptors(thumbnails[:, :, ::-1])])
    near = _nearest_neighbours(descriptors, np.tile(groups, 2))
    mirrored = (near[:, 0] < count) != (near[:, 1] < count)
    near = np.column_stack([near % count, mirrored, np.zeros_like(mirrored)])
    steps = steps[groups[steps[:, 0]] != groups[steps[:, 1]]]
    consecutive = np.column_stack([steps, np.tile([0, 1], (len(steps), 1))])

    pairs = np.vstack([consecutive, near])
    pairs[:, :2].sort(axis=1)
    _, firsts = np.unique((pairs[:, 0] * count + pairs[:, 1]) * 2 + pairs[:, 2], return_index=True)
    return pairs[firsts]


def _spectra(thumbnails: np.ndarray, frequencies: int) -> np.ndarray:
    """float32 [N, frequencies²] the lowest terms of each thumbnail's cosine transform."""
    basis = _COSINES[:frequencies]
    chunks = np.array_split(thumbnails, len(thumbnails) // _PAIRS_AT_ONCE + 1)
    return np.concatenate([basis @ chunk @ basis.T for chunk in chunks]).reshape(-1, frequencies**2)


def _descriptors(thumbnails: np.ndarray) -> np.ndarray:
    """float32 [N, 64] unit vectors of each image's coarse layout, which a small shift or other light barely moves."""
    frequencies = np.hypot(*np.mgrid[:8, :8]).astype(np.float32).ravel()
    weighted = _spectra(thumbnails, 8) * frequencies  # A photo's spectrum falls off, and this levels it.
    return weighted / np.linalg.norm(weighted, axis=1, keepdims=True).clip(min=1)


def _nearest_neighbours(descriptors: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """int64 [P, 2] each descriptor with its most similar few of another kind, by a forest of random projections."""
    random = np.random.default_rng(0)
    pairs = [np.zeros((0, 2), np.int64)]
    pending = [np.arange(len(descriptors))] * (_TREES if len(descriptors) > _LEAF_SIZE else 1)
    while pending:
        members = pending.pop()
        points = descriptors[members]
        if len(members) > _LEAF_SIZE:
            direction = random.standard_normal(points.shape[1], np.float32)
            pending += np.array_split(members[np.argsort(points @ direction, kind="stable")], 2)
            continue
        similarities = points @ points.T
        similarities[kinds[members, None] == kinds[members]] = -1
        rows = np.arange(len(members))
        for _ in range(_NEIGHBOURS):
            best = similarities.argmax(axis=1)
            close = similarities[rows, best] >= _LEAST_SIMILARITY
            pairs.append(np.column_stack([members[close], members[best[close]]]))
            similarities[rows, best] = -1
    return np.vstack(pairs)


def _blurred(images: np.ndarray, sigma: float) -> np.ndarray:
    weights = np.exp(-0.5 * ((_CELLS[:, None] - _CELLS) / sigma) ** 2)
    weights = np.where(weights > 1e-6, weights / weights.sum(axis=1, keepdims=True), 0).astype(np.float32)
    return weights @ images @ weights.T


def _detail(thumbnails: np.ndarray) -> np.ndarray:
    """uint8 [P, 32, 32] -> float32 [P, 32, 32] without the broad shading, which many photos share, or the noise."""
    images = thumbnails.astype(np.float32)
    return _blurred(images, 0.8) - _blurred(images, 1.6)


def _levelled(detail: np.ndarray) -> np.ndarray:
    """Detail of about one contrast wherever there is any, so that a horizon or a frame cannot decide alone."""
    return detail / np.sqrt(_blurred(detail**2, 2.0) + _NOISE**2)


def _best_alignments(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two [P, 32, 32] -> their [P] best correlations, and the [P, 2] (down, across) shifts of `theirs` for them."""
    products = np.fft.irfft2(np.fft.rfft2(ours) * np.fft.rfft2(theirs).conj())
    offsets = np.arange(-MAX_SHIFT, MAX_SHIFT + 1)
    products = products[:, offsets[:, None], offsets].reshape(len(ours), -1)
    norms = np.linalg.norm(ours, axis=(1, 2)) * np.linalg.norm(theirs, axis=(1, 2))
    shifts = offsets[np.column_stack(np.divmod(products.argmax(axis=1), len(offsets)))]
    return products.max(axis=1) / norms.clip(min=1e-3), shifts


def _cell_boxes(table: AnnotationTable, index: int) -> np.ndarray:
    """An image's [K, 4] boxes, in the cells of its thumbnail."""
    return table.boxes[table.rows(index)] * (SIDE / np.tile(table.sizes[index], 2))


def _touched_cells(boxes: np.ndarray) -> np.ndarray:
    """bool [32, 32] the cells that [K, 4] `boxes` touch."""
    left, top, right, bottom = boxes.T[:, :, None]
    rows, columns = (top < _CELLS + 1) & (bottom > _CELLS), (left < _CELLS + 1) & (right > _CELLS)
    return rows.T @ columns


def _correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(ours @ theirs / max(np.linalg.norm(ours) * np.linalg.norm(theirs), 1e-6))
