"""Fetching Pascal VOC when a recipe needs it and it is absent."""

import hashlib
import tarfile
from collections.abc import Sequence
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.request import urlopen

from torchvision.datasets.voc import DATASET_YEAR_DICT

from detect.errors import DetectError
from detect.utils.files import written_aside
from detect.utils.terminal import console, track

_BLOCK = 2**20
_TIMEOUT_SECONDS = 30


def download_voc(root: Path, sources: Sequence[str]) -> None:
    """Get the archives that hold the split files `sources`, where those are missing from the VOCdevkit `root`."""
    keys = dict.fromkeys(_archive_key(Path(source)) for source in sources if not (root / source).exists())
    archives = [DATASET_YEAR_DICT[key] for key in keys if key]
    for archive in archives:
        path = root.parent / archive["filename"]
        if not path.exists():
            try:
                _download(archive["url"], path, archive["md5"])
            except (OSError, HTTPException) as error:
                wanted = "\n".join(f"  {each['url']}" for each in archives)
                raise DetectError(
                    f"Pascal VOC is not in {root}, and downloading it failed: {error}\n"
                    f"Get these archives, put them in {root.parent.resolve()} and run the command again:\n{wanted}\n"
                    "If you have the data elsewhere, set data.root to its VOCdevkit folder."
                ) from error
        elif _md5(path) != archive["md5"]:
            raise DetectError(f"{path} is incomplete or damaged: its checksum is wrong. Delete it and run again.")
        _unpack(path, root)


def _archive_key(source: Path) -> str | None:
    if source.parent.as_posix() not in ("VOC2007/ImageSets/Main", "VOC2012/ImageSets/Main"):
        return None
    year = source.parts[0].removeprefix("VOC")
    if source.name == "test.txt":
        return "2007-test" if year == "2007" else None  # 2012's test labels were never published
    return year if source.name in ("train.txt", "val.txt", "trainval.txt") else None


def _download(url: str, path: Path, md5: str) -> None:
    console.print(f"Downloading {url}")
    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response, written_aside(path) as partial:
        blocks = -(-response.length // _BLOCK) if response.length else None
        with partial.open("wb") as file:
            file.writelines(track(iter(lambda: response.read(_BLOCK), b""), path.name, blocks))
        if _md5(partial) != md5:
            raise OSError(f"{path.name} arrived incomplete or changed (its checksum is wrong)")


def _md5(path: Path) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            digest.update(block)
    return digest.hexdigest()


def _unpack(path: Path, root: Path) -> None:
    """Add the archive's files to `root`, keeping those that are there."""
    console.print(f"Unpacking {path}")
    # The files are copied out one by one, since `extractall` cannot be told to be safe before Python 3.11.4.
    with tarfile.open(path) as archive:
        files = [member for member in archive if member.isfile()]
        # The split files say that the data is there, so they arrive last.
        for member in sorted(files, key=lambda member: "/ImageSets/" in member.name):
            top, *parts = PurePosixPath(member.name).parts
            target = root.joinpath(*parts)
            content = archive.extractfile(member)
            if content and top == "VOCdevkit" and ".." not in parts and not target.exists():
                with written_aside(target) as partial:
                    partial.write_bytes(content.read())
