"""Downloading, verifying and unpacking the public data sets."""

import hashlib
import http.client
import shutil
import tarfile
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

import tenacity
from filelock import FileLock

from depthtrials.common.errors import InputError, UnfinishedError, first_line, is_disk_full, unknown
from depthtrials.common.files import remove
from depthtrials.common.progress import Progress, silent

MEGABYTE = 10**6


class Download(NamedTuple):
    terms: str
    archives: dict[str, str]  # address: ALGORITHM:DIGEST, or nothing where none is published


DOWNLOADS = {
    "nyu": Download(
        "NYU Depth v2 (Silberman et al., ECCV 2012), as packed for DenseDepth; 4.1 GB. "
        "Licence: that of its authors, which you must check before you use or share it.",
        {"https://s3-eu-west-1.amazonaws.com/densedepth/nyu_data.zip": ""},
    ),
    "sunrgbd": Download(
        "SUN RGB-D (Song et al., CVPR 2015); 6.9 GB, and its test set. "
        "Licence: that of its authors and of the sets that it includes, which you must check.",
        {
            "https://rgbd.cs.princeton.edu/data/SUNRGBD.zip": (
                "sha256:1a6dbf2a1c9044c4805a35ee648d616ea39a231fd5bd6f77e84cd2b8287fe41c"
            ),
            "http://rgbd.cs.princeton.edu/data/LSUN/SUNRGBDLSUNTest.zip": "",
        },
    ),
    "ibims1": Download(
        "iBims-1 (Koch et al., ECCV Workshops 2018); 55 MB. Licence: CC BY 4.0.",
        {
            "https://dataserv.ub.tum.de/s/m1455541/download?path=%2F&files=ibims1_core_raw.zip": (
                "sha512:2641a837c82909e58a34af43d779051c38d57a848308733b10cda747f1e8347d"
                "a035a0cf591422f0448b4c5dba6eff92ae6289aa5ba73e6d79003d33315a80c8"
            )
        },
    ),
    "diode": Download(
        "DIODE's validation split (Vasiljevic et al., 2019); 2.8 GB. Licence: MIT.",
        {
            "http://diode-dataset.s3.amazonaws.com/val.tar.gz": (
                "md5:5c895d09201b88973c8fe4552a67dd85"  # from its makers
            )
        },
    ),
}


def find(name: str) -> Download:
    if name not in DOWNLOADS:
        raise unknown("data set", name, DOWNLOADS)
    return DOWNLOADS[name]


def fetch(name: str, folder: Path, urls: Sequence[str] = (), progress: Progress = silent) -> bool:
    """Returns False if it was there already. `urls` take the place of the usual addresses."""
    archives, done = find(name).archives, folder / f".{name}.fetched"
    if len(urls) not in (0, len(archives)) or not all("://" in url for url in urls):
        raise InputError(f"Give --url as https://... or file:///..., {len(archives)} time(s).")
    work, unpacked = folder / f".{name}.partial", folder / f".{name}.partial" / "unpacked"
    with FileLock(folder / f".{name}.lock"):
        if done.exists() and all((folder / e).exists() for e in done.read_text().split("\n")):
            return False
        if not unpacked.exists():
            remove(scratch := work / "unpacking")
            scratch.mkdir(parents=True)
            for number, (url, checksum) in enumerate(
                zip(urls or archives, archives.values(), strict=True)
            ):
                _download(url, archive := work / f"archive{number}", progress)
                _verify(url, archive, checksum)
                _unpack(url, archive, scratch, progress)
            scratch.rename(unpacked)
        entries = sorted(entry for entry in unpacked.iterdir() if entry.name != "__MACOSX")
        for entry in entries:
            if (folder / entry.name).exists():
                raise InputError(
                    f"{folder / entry.name} exists already. Move it away, and try again."
                )
        for entry in entries:
            entry.rename(folder / entry.name)
        done.write_text("\n".join(entry.name for entry in entries))
        remove(work)
    return True


def _download(url: str, archive: Path, progress: Progress) -> None:
    def is_passing(error: BaseException) -> bool:
        if isinstance(error, urllib.error.HTTPError):
            return error.code >= 500
        return isinstance(error, OSError | http.client.HTTPException) and not is_disk_full(error)

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_passing),
        wait=tenacity.wait_exponential(0.25),
        stop=tenacity.stop_after_attempt(5),
        reraise=True,
    )
    if not archive.exists():
        try:
            retrying(_continue, url, part := archive.with_suffix(".part"), progress)
        except (OSError, http.client.HTTPException) as error:
            raise UnfinishedError(
                f"{url} could not be downloaded ({first_line(error)}). The same command goes on "
                "from where it stopped, and --url names a mirror."
            ) from None
        part.rename(archive)


def _continue(url: str, part: Path, progress: Progress) -> None:
    # One byte is asked for again: a server refuses a range that starts at the file's end.
    start = max(0, part.stat().st_size - 1) if part.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    with urllib.request.urlopen(request, timeout=60) as reply, part.open("ab") as file:
        file.truncate(done := start if reply.status == http.client.PARTIAL_CONTENT else 0)
        total = done + int(reply.headers.get("Content-Length", 0))
        while block := reply.read(MEGABYTE):
            done += file.write(block)
            progress("Downloading, in MB", done / MEGABYTE, max(total, done) // MEGABYTE)
    if done < total:
        raise ConnectionError("the connection was cut")


def _verify(url: str, archive: Path, checksum: str) -> None:
    if checksum:
        algorithm, expected = checksum.split(":")
        with archive.open("rb") as file:
            found = hashlib.file_digest(file, algorithm).hexdigest()
        if found != expected:
            archive.unlink()
            raise UnfinishedError(f"{url} has the wrong {algorithm} checksum, and was discarded.")


def _unpack(url: str, archive: Path, folder: Path, progress: Progress) -> None:
    size = archive.stat().st_size
    try:
        with archive.open("rb") as file:
            for name, content in _members(file):
                if not (path := folder / name).resolve().is_relative_to(folder.resolve()):
                    raise tarfile.TarError(f"{name} would leave the folder")
                path.parent.mkdir(parents=True, exist_ok=True)
                with content, path.open("wb") as unpacked:
                    shutil.copyfileobj(content, unpacked)
                progress("Unpacking, in MB", file.tell() / MEGABYTE, size // MEGABYTE)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error) as error:
        remove(archive)
        remove(folder)
        raise UnfinishedError(
            f"{url} is damaged or unsafe ({first_line(error)}), and was discarded."
        ) from None


def _members(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Plain files only. Not tarfile's own filter, which Debian 12's Python lacks."""
    is_zip = file.read(2) == b"PK"
    file.seek(0)
    if is_zip:
        with zipfile.ZipFile(file) as packed:
            yield from ((e.filename, packed.open(e)) for e in packed.infolist() if not e.is_dir())
        return
    with tarfile.open(fileobj=file) as tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name, content
            elif not member.isdir():
                raise tarfile.TarError(f"{member.name} is a link or a device")
