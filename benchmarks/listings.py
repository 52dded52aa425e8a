"""Write the missing protocol listings, which divide each public dataset into references and probes.

python -m benchmarks.listings

Unpack each dataset, as its authors publish it, into this directory under $MIEN_DATA/data. An absent one is skipped.

lfw/          Labeled Faces in the Wild, deep-funneled, with its pairs.txt (Huang et al., University of Massachusetts)
yale-b/       Extended Yale Face Database B, cropped (Georghiades et al. 2001; Lee et al. 2005)
pointing04/   Pointing'04 Head Pose Image Database (Gourier, Hall and Crowley, INRIA)
cfp/          Celebrities in Frontal-Profile (Sengupta et al. 2016)
mfr2/         MFR2, with its mfr2_labels.txt (Anwar and Raychowdhury 2020; it comes with their MaskTheFace)
nuaa/live/    the live people of the NUAA Photograph Imposter Database (Tan et al. 2010), as PERSON/0.jpg to 7.jpg
chokepoint/   ChokePoint (Wong et al. 2011, NICTA): door.mp4, walks.csv and people/, as `benchmarks.chokepoint` reads
crowds/       validation scenes of WIDER FACE (Yang et al. 2016), with the boxes.csv that `benchmarks.protocols` reads

The listings are written to protocols/NAME.csv, with the columns file, person and role.
"""

import csv
import math
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.data import DATA_DIRECTORY


class ListingEntry(NamedTuple):
    path: Path
    person: str
    role: str


def _find_matching_files(dataset: str, pattern: str) -> Iterator[tuple[Path, re.Match[str]]]:
    """Yield each path in the directory `dataset` that matches `pattern`, with its match."""
    for path in sorted((DATA_DIRECTORY / dataset).rglob("*")):
        if match := re.search(pattern, path.as_posix()):
            yield path, match


def _list_lfw() -> Iterator[ListingEntry]:
    """Yield the first two images of 300 random people among those with at least two images in LFW's pairs."""
    image_numbers = defaultdict[str, set[int]](set)
    for line in (DATA_DIRECTORY / "lfw/pairs.txt").read_text().splitlines()[1:]:
        fields = line.split()  # "name number number" for a genuine pair, "name number name number" for an impostor pair
        second_name = fields[0] if len(fields) == 3 else fields[2]
        image_numbers[fields[0]].add(int(fields[1]))
        image_numbers[second_name].add(int(fields[-1]))
    names = sorted(name for name in image_numbers if len(image_numbers[name]) > 1)
    random.Random(0).shuffle(names)
    for name in sorted(names[:300]):
        for number, role in zip(sorted(image_numbers[name]), ("reference", "probe"), strict=False):
            yield ListingEntry(DATA_DIRECTORY / f"lfw/{name}/{name}_{number:04d}.jpg", name, role)


def _list_yale_b() -> Iterator[ListingEntry]:
    """Yield the odd-numbered subjects: frontal light as reference, light over 50 degrees off axis as probes."""
    pattern = r"yaleB(?P<subject>\d[13579])_P00A(?P<azimuth>[-+]\d+)E(?P<elevation>[-+]\d+)\.(pgm|png)$"
    for path, match in _find_matching_files("yale-b", pattern):
        azimuth = math.radians(int(match["azimuth"]))
        elevation = math.radians(int(match["elevation"]))
        off_axis_degrees = round(math.degrees(math.acos(math.cos(azimuth) * math.cos(elevation))), 3)
        if off_axis_degrees == 0:
            yield ListingEntry(path, match["subject"], "reference")
        elif off_axis_degrees > 50:
            yield ListingEntry(path, match["subject"], "probe")


def _list_pointing04(pan_degrees: set[int]) -> Iterator[ListingEntry]:
    """Yield session 1's frontal images as references, and session 2's at `pan_degrees` and tilts to 30 as probes."""
    pattern = r"person(?:ne)?(?P<subject>\d\d)(?P<session>[12])\d\d(?P<tilt>[-+]\d+)(?P<pan>[-+]\d+)\.jpg$"
    for path, match in _find_matching_files("pointing04", pattern):
        session = int(match["session"])
        tilt = abs(int(match["tilt"]))
        pan = abs(int(match["pan"]))
        if session == 1 and tilt == pan == 0:
            yield ListingEntry(path, match["subject"], "reference")
        elif session == 2 and tilt <= 30 and pan in pan_degrees:
            yield ListingEntry(path, match["subject"], "probe")


def _list_cfp() -> Iterator[ListingEntry]:
    """Yield the subjects of folds 7 and 8: the first four frontal images as references, the four profiles as probes."""
    for path, match in _find_matching_files("cfp", r"/(?P<subject>\d{3})/(?P<view>frontal|profile)[/_]0[1-4]\.jpg$"):
        if 300 < int(match["subject"]) <= 400:
            yield ListingEntry(path, match["subject"], "reference" if match["view"] == "frontal" else "probe")


def _list_mfr2() -> Iterator[ListingEntry]:
    """Yield every second person in alphabetical order: unmasked faces as references, masked faces as probes."""
    lines = (DATA_DIRECTORY / "mfr2/mfr2_labels.txt").read_text().splitlines()
    rows = [tuple(map(str.strip, line.split(","))) for line in lines if line.strip()]
    selected_names = sorted({name for name, _, _ in rows})[::2]
    for name, number, mask_type in rows:
        if name in selected_names:
            path = DATA_DIRECTORY / f"mfr2/{name}/{name}_{int(number):04d}.png"
            yield ListingEntry(path, name, "reference" if mask_type == "no-mask" else "probe")


def _list_nuaa() -> Iterator[ListingEntry]:
    """Yield the first two frames of each live person as references, and the other six as probes."""
    for path, match in _find_matching_files("nuaa", r"live/(?P<subject>\d+)/(?P<frame>[0-7])\.jpg$"):
        yield ListingEntry(path, match["subject"], "reference" if int(match["frame"]) < 2 else "probe")


# Protocol name -> its dataset's directory, and the function that yields its entries.
LISTINGS: dict[str, tuple[str, Callable[[], Iterator[ListingEntry]]]] = {
    "clean": ("lfw", _list_lfw),
    "shadow": ("yale-b", _list_yale_b),
    "turned": ("pointing04", partial(_list_pointing04, {45, 60})),
    "profile": ("pointing04", partial(_list_pointing04, {75, 90})),
    "cfp": ("cfp", _list_cfp),
    "mask": ("mfr2", _list_mfr2),
    "webcam": ("nuaa", _list_nuaa),
}


def write_missing_listings() -> None:
    """Write each listing that does not exist and whose dataset does."""
    for protocol_name, (dataset, list_entries) in LISTINGS.items():
        listing_path = DATA_DIRECTORY / f"protocols/{protocol_name}.csv"
        if listing_path.exists() or not (DATA_DIRECTORY / dataset).is_dir():
            continue
        rows = [(path.relative_to(DATA_DIRECTORY).as_posix(), person, role) for path, person, role in list_entries()]
        listing_path.parent.mkdir(exist_ok=True)
        with listing_path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("file", "person", "role"), *rows])


if __name__ == "__main__":
    write_missing_listings()
