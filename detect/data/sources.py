"""Reading one source: a split file, a COCO file or a folder."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from detect.data.formats import yolo
from detect.data.formats.coco import read_coco
from detect.data.formats.labels import Labels, to_table
from detect.data.formats.voc import listed_pairs, read_voc
from detect.data.layout import LABEL_SUFFIXES, coco_files, find_format
from detect.data.limits import MAX_LIST_BYTES, read_text
from detect.data.problems import Findings
from detect.data.table import AnnotationTable
from detect.data.tree import LABEL_FOLDERS, Pair, Tree, locate, named, pair_folder, split_suffix, stem_of
from detect.images import IMAGE_SUFFIXES, is_junk


class SourceReader:
    """Reads sources into tables, each with its own classes. What is wrong goes to `findings`."""

    def __init__(self, tree: Tree, findings: Findings, format: str, open_images: bool) -> None:
        self.tree, self.findings, self.format, self.open_images = tree, findings, format, open_images
        self.formats: list[str] = []  # those met so far
        self._pairs: dict[tuple[Path, str], list[Pair]] = {}

    def read(self, sources: Iterable[Path]) -> list[AnnotationTable]:
        tables = []
        for source in sources:
            with self.findings.reading(str(source)):
                tables += [to_table(labels, self.findings, self.open_images) for labels in self._labels(source)]
        return tables

    def labels_left_out(self, tables: list[AnnotationTable]) -> list[str]:
        """The label files below the root whose images are in none of `tables`, such as those a stale list misses."""
        if self.format == "coco" or not self.open_images:
            return []
        used = {path for table in tables for path in table.paths.tolist()}
        root = self.findings.root
        pairs = self._pairs.get((root, self.format))
        pairs = pairs or pair_folder(self.tree, root, LABEL_SUFFIXES[self.format], Findings(root))
        return [pair.label for pair in pairs if pair.label and pair.image and pair.image not in used]

    def _labels(self, source: Path) -> list[Labels]:
        if source.is_dir():
            format = find_format(self.tree, source, self.format)
            if format != "coco":
                return [self._paired(format, self._folder(source, format), source)]
            files = coco_files(self.tree, source)
            if len(files) != 1:
                raise ValueError(f"it holds {len(files)} COCO files. Name one in data.train or data.val.")
            return self._labels(files[0])
        if source.suffix.lower() == ".json":
            self.formats.append("coco")
            with self.findings.reading(str(source)):
                return [read_coco(source, self.tree, self.findings, self.open_images)]
            return []
        if source.suffix.lower() in (".yaml", ".yml", ".xml", ".zip", *IMAGE_SUFFIXES):
            raise ValueError("a source is a VOC split file, a list of images, a COCO JSON file or a folder.")
        lines = [line.strip() for line in read_text(source, MAX_LIST_BYTES).splitlines()]
        lines = [line for line in dict.fromkeys(lines) if line and not is_junk(line.rpartition("/")[2])]
        home = self._home(source)
        format = find_format(self.tree, home, "voc" if self._is_devkit(source) else self.format)
        if format == "coco":
            raise ValueError("a list of images needs VOC XML or YOLO labels. Name the COCO file instead.")
        if format == "voc":
            pairs = listed_pairs(source, lines, self._folder(home, format), self.findings)
            if self.open_images and pairs and not any(pair.image for pair in pairs):
                raise ValueError(f"none of the {len(pairs):,} images that it lists is in or below {home}.")
        else:
            pairs = self._listed_images(source, lines, home)
        return [self._paired(format, pairs, home)]

    def _paired(self, format: str, pairs: list[Pair], place: Path) -> Labels:
        self.formats.append(format)
        if format == "voc":
            return read_voc(pairs, self.findings, self.open_images)
        return yolo.read_yolo(pairs, yolo.find_description(place, self.tree, self.findings), self.findings)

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
            else:
                self.findings.fault(f"{source}: {line!r} {'names several images' if options else 'is missing'}.")
        return named(list(chosen.values()))
