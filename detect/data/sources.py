"""Reading one source: a split file, a file of labels or a folder."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detect.data.class_choice import ClassChoice
from detect.data.formats import yolo
from detect.data.formats.coco import read_coco
from detect.data.formats.csv_table import is_box_table, read_csv
from detect.data.formats.cvat import is_cvat, read_cvat
from detect.data.formats.labelme import read_labelme
from detect.data.formats.labels import Labels, to_table
from detect.data.formats.voc import listed_pairs, read_voc
from detect.data.formats.yolo_description import find_description
from detect.data.layout import FORMATS, LABEL_SUFFIXES, find_format, label_files
from detect.data.problems import Findings
from detect.data.tree import LABEL_FOLDERS, Pair, Tree, locate, named, pair_folder
from detect.errors import DetectError
from detect.structures.table import AnnotationTable
from detect.utils.folders import is_junk
from detect.utils.images import IMAGE_SUFFIXES
from detect.utils.limits import MAX_LIST_BYTES, read_text
from detect.utils.paths import split_suffix, stem_of


class _Source(NamedTuple):
    """A source whose files have been found, but not yet read."""

    format: str
    place: Path  # a file of labels, or the folder that the pairs are in or below
    pairs: Sequence[Pair] = ()
    subset: str | None = None  # of a CVAT file


class SourceReader:
    """Reads sources into tables, each with its own classes. What is wrong goes to `findings`.

    `missing_labels` is what becomes of a YOLO image with no label file: "background", "skip", or "auto", which is
    background unless more than half of a split's images have none.
    """

    def __init__(
        self,
        tree: Tree,
        findings: Findings,
        format: str,
        open_images: bool,
        missing_labels: str,
        class_choice: ClassChoice,
    ) -> None:
        self.tree, self.findings, self.format, self.open_images = tree, findings, format, open_images
        self.missing_labels, self.class_choice = missing_labels, class_choice
        self.formats: list[str] = []  # those met so far
        self.used: set[str] = set()  # every list, label file and image that has been read
        self._pairs: dict[tuple[Path, str], list[Pair]] = {}

    def read(self, paths: Sequence[Path]) -> list[AnnotationTable]:
        """Read the sources of one split."""
        self.used.update(map(str, paths))
        images = [str(path) for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
        sources = [self._listed(self.findings.root, images, self.findings.root)] if images else []
        for path in paths:
            if path.suffix.lower() not in IMAGE_SUFFIXES:
                with self.findings.reading(str(path)):
                    sources.append(self._find(path))
        tables = []
        for source in self._without_unlabelled(sources):
            with self.findings.reading(str(source.place)):
                labels = self._labels(source)
                self.used.update([str(source.place)], labels.paths, labels.origins)
                tables.append(self.class_choice(to_table(labels, self.findings, self.open_images)))
        return tables

    def labels_left_out(self) -> list[Pair]:
        """The labelled images below the root that have not been read, such as those a stale list misses."""
        if self.format not in LABEL_SUFFIXES or not self.open_images:
            return []
        root = self.findings.root
        pairs = self._pairs.get((root, self.format))
        pairs = pairs or pair_folder(self.tree, root, LABEL_SUFFIXES[self.format], Findings(root))
        return [pair for pair in pairs if pair.label and pair.image and pair.image not in self.used]

    def _find(self, path: Path) -> _Source:
        if path.is_dir():
            format = find_format(self.tree, path, self.format)
            if format in LABEL_SUFFIXES:
                return _Source(format, path, self._folder(path, format))
            files = label_files(self.tree, path, format)
            if len(files) != 1:
                raise ValueError(f"it holds {len(files)} {format.upper()} files. Name one in data.train or data.val.")
            return _Source(format, files[0])
        if path.parent.is_file():
            return _Source("cvat", path.parent, subset=path.name)
        suffix = path.suffix.lower()
        if suffix == ".json":
            return _Source("coco", path)
        if suffix == ".csv" and is_box_table(str(path)):
            return _Source("csv", path)
        if suffix == ".xml" and is_cvat(str(path)):
            return _Source("cvat", path)
        if suffix in (".yaml", ".yml", ".xml", ".zip"):
            raise ValueError("a source is a VOC split file, a list of images, a COCO, CVAT or CSV file, or a folder.")
        lines = [line.strip() for line in read_text(path, MAX_LIST_BYTES).splitlines()]
        return self._listed(path, [line for line in lines if line and not is_junk(line)], self._home(path))

    def _listed(self, source: Path, lines: list[str], home: Path) -> _Source:
        lines = list(dict.fromkeys(lines))
        format = find_format(self.tree, home, "voc" if self._is_devkit(source) else self.format)
        if format not in LABEL_SUFFIXES:
            instead = f"Name the {FORMATS[format]} file instead."
            raise DetectError(f"{source}: a list of images needs a label file for each. {instead}")
        if format == "yolo":
            return _Source(format, home, self._listed_images(source, lines, home))
        pairs = listed_pairs(source, lines, self._folder(home, format), self.findings)
        if self.open_images and pairs and not any(pair.image for pair in pairs):
            raise DetectError(f"{source}: none of the {len(pairs):,} images that it lists is in or below {home}.")
        return _Source(format, home, pairs)

    def _without_unlabelled(self, sources: list[_Source]) -> list[_Source]:
        """Count the YOLO images that have no label file, and leave them out unless they are background."""
        sources = [
            source._replace(pairs=yolo.usable_pairs(source.pairs, self.findings)) if source.format == "yolo" else source
            for source in sources
        ]
        pairs = [pair for source in sources if source.format == "yolo" for pair in source.pairs]
        images = {str(pair.image) for pair in pairs}
        missing = images - {pair.image for pair in pairs if pair.label}
        unfinished = self.missing_labels == "auto" and 2 * len(missing) > len(images)
        if not unfinished and self.missing_labels != "skip":
            self.findings.count("missing_label", missing)
            return sources
        self.findings.count("unfinished_labelling" if unfinished else "unlabelled_image", missing)
        return [each._replace(pairs=[pair for pair in each.pairs if pair.image not in missing]) for each in sources]

    def _labels(self, source: _Source) -> Labels:
        self.formats.append(source.format)
        if source.format == "coco":
            return read_coco(source.place, self.tree, self.findings, self.open_images)
        if source.format == "cvat":
            return read_cvat(source.place, source.subset, self.tree, self.findings, self.open_images)
        if source.format == "csv":
            return read_csv(source.place, self.tree, self.findings, self.open_images)
        if source.format == "labelme":
            return read_labelme(source.pairs, self.findings)
        if source.format == "voc":
            return read_voc(source.pairs, self.findings, self.open_images)
        return yolo.read_yolo(source.pairs, find_description(source.place, self.tree, self.findings), self.findings)

    def _folder(self, folder: Path, format: str) -> list[Pair]:
        if (folder, format) not in self._pairs:
            self._pairs[folder, format] = pair_folder(self.tree, folder, LABEL_SUFFIXES[format], self.findings)
        return self._pairs[folder, format]

    def _is_devkit(self, split_file: Path) -> bool:
        in_place = "imagesets" in (part.lower() for part in split_file.parts[-3:-1])
        return self.format == "auto" and in_place and (self._home(split_file) / "Annotations").is_dir()

    def _home(self, split_file: Path) -> Path:
        """The folder whose files a list names: the nearest above it that has a folder of labels, or else the root."""
        root = self.findings.root
        inside = split_file.is_relative_to(root)
        for folder in split_file.parents[:3]:
            if inside and not folder.is_relative_to(root):
                break
            if any(child.name.lower() in LABEL_FOLDERS and child.is_dir() for child in folder.iterdir()):
                return folder
        return root

    def _listed_images(self, source: Path, lines: list[str], home: Path) -> list[Pair]:
        """Darknet's lists hold paths of images, often from another machine."""
        known = {pair.image: pair for pair in self._folder(home, "yolo") if pair.image}
        by_stem = defaultdict(list)
        for path, pair in known.items():
            by_stem[stem_of(path)].append(pair)
        folders: dict[str, Path | None] = {}
        chosen = {}
        for line in lines:
            parent, _, name = line.replace("\\", "/").rpartition("/")
            if parent not in folders:
                folders[parent] = locate(parent, [source.parent, home], self.findings.root)
                if (folder := folders[parent]) and not folder.is_relative_to(home):
                    known.update((pair.image, pair) for pair in self._folder(folder, "yolo") if pair.image)
            folder = folders[parent]
            found = known.get(str(folder / name)) if folder else None
            bare = not parent or split_suffix(name)[1] not in IMAGE_SUFFIXES or folder is None
            options = [found] if found else by_stem[stem_of(name)] if bare else []
            if len(options) == 1:
                chosen[options[0].image] = options[0]._replace(name=stem_of(name))
            elif options:
                self.findings.fault(f"{source}: {line!r} names several images.")
            elif not line.startswith("#"):
                self.findings.unreadable(line, f"{source}: {line!r} is missing.")
        return named(list(chosen.values()))
