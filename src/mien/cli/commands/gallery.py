"""The commands that enrol faces and manage the gallery."""

import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from mien.batch import list_images
from mien.cli.batch import CommandBatch, RayOption
from mien.cli.options import GalleryOption, JsonOption, inject_engine, open_gallery
from mien.cli.output import ResultPrinter, format_count, print_line, print_warning, show_progress
from mien.engine import Engine
from mien.errors import GalleryError, MienError
from mien.gallery.samples import create_sample
from mien.io.discovery import find_labeled_images
from mien.io.images import LazyImage
from mien.names import get_name_key, validate_new_name
from mien.storage.errors import ConflictError, NameTakenError

app = typer.Typer()

FaceIdFlag = Annotated[
    bool, typer.Option("--face", description="Take face ids from `mien people --faces` instead of names.")
]
FaceIndexOption = Annotated[
    int | None,
    typer.Option("--face", ge=0, description="Which face to use, counting from 0 in the order of `mien detect`."),
]


class _EnrollmentInput(NamedTuple):
    name: str
    path: Path


@app.command("enroll")
@inject_engine
def enroll_faces(
    engine: Engine,
    paths: Annotated[
        list[Path], typer.Argument(description="A directory with a subdirectory or an image for each person.")
    ],
    name: Annotated[str | None, typer.Option(description="Take all the paths as images of this one person.")] = None,
    face_index: FaceIndexOption = None,
    force: Annotated[
        bool, typer.Option("--force", description="Enrol a face even if it seems to be someone else's.")
    ] = False,
    location: GalleryOption = None,
    as_json: JsonOption = False,
    ray_address: RayOption = None,
) -> None:
    """Add people to the gallery."""
    batch = CommandBatch(ray_address)
    print_result = ResultPrinter(as_json)
    if name is None:
        inputs = list(_find_enrollment_inputs(paths, batch))
    else:
        inputs = [_EnrollmentInput(validate_new_name(name), path) for path in list_images(paths)]
    if face_index is not None and len(inputs) > 1:
        raise MienError(f"--face requires exactly one image, got {len(inputs)}; enrol them one at a time.")
    extract_sample = batch.wrap_remote(partial(create_sample, engine, face=face_index))
    added_names = []
    with open_gallery(location, engine, create=True) as gallery:
        samples = batch.map_with_progress("Enrolling", lambda item: extract_sample(LazyImage(item.path)), inputs)
        for (person_name, path), sample in samples:
            try:
                face = gallery.add(person_name, sample, force=force)
            except ConflictError as error:
                batch.success_count -= 1  # the batch counted the successful extraction
                is_own_face = get_name_key(error.name) == get_name_key(person_name)
                cause = f"does not match the other faces of {error.name}" if is_own_face else f"matches {error.name}"
                batch.record_failure(
                    f"{path} {cause}, so it is not enrolled as {person_name}; "
                    "choose another face with --face, or override with --force."
                )
                continue
            if face.is_new:
                added_names.append(face.name)
            record = {"path": str(path), "name": face.name, "id": face.id, "quality": round(face.quality, 3)}
            status = "added" if face.is_new else "known already"
            print_result(record | {"added": face.is_new}, f"{path}\t{face.name}\t{status}")
    faces_text = format_count(len(added_names), "face")
    people_text = format_count(len(set(added_names)), "person", "people")
    failures_text = f"; {format_count(batch.failure_count, 'image')} refused" if batch.failure_count else ""
    print_warning(f"Added {faces_text} of {people_text}{failures_text}.")
    batch.exit_on_failures()


def _find_enrollment_inputs(directories: list[Path], batch: CommandBatch) -> Iterator[_EnrollmentInput]:
    """Yield the images in `directories`, named by their paths. An invalid name is recorded as a failure of `batch`."""
    for path in directories:
        if path.is_file():
            raise MienError(f"{path} is a single image; name its person with --name, or give a directory of people.")
    for directory in directories:
        for name, path in find_labeled_images(directory):
            try:
                validate_new_name(name)
            except GalleryError as error:
                batch.record_failure(f"{path}: {error}")
            else:
                yield _EnrollmentInput(name, path)


@app.command("people")
def list_people(
    name: Annotated[str | None, typer.Argument(description="List this person's faces.")] = None,
    show_faces: Annotated[bool, typer.Option("--faces", description="List every face, with its id.")] = False,
    location: GalleryOption = None,
    as_json: JsonOption = False,
) -> None:
    """List who is in the gallery."""
    print_result = ResultPrinter(as_json)
    with open_gallery(location) as gallery:
        if name is None and not show_faces:
            for person_name, face_count in gallery.counts().items():
                record = {"name": person_name, "faces": face_count}
                print_result(record, f"{person_name}\t{format_count(face_count, 'face')}")
            return
        for face in gallery.faces(name):
            record = {"id": face.id, "name": face.name, "quality": round(face.quality, 3), "source": face.source}
            print_result(record, f"{face.id}\t{face.name}\tquality {face.quality:.2f}\t{face.source}")


@app.command("reject")
@inject_engine
def reject_face(
    engine: Engine,
    name: Annotated[str | None, typer.Argument(description="The name that the face was wrongly given.")] = None,
    image: Annotated[
        Path | None, typer.Argument(description="An image of the face. Without one, the rejections are listed.")
    ] = None,
    face_index: FaceIndexOption = None,
    force: Annotated[bool, typer.Option("--force", description="If the face is enrolled as NAME, remove it.")] = False,
    undo_ids: Annotated[
        list[str] | None, typer.Option("--undo", metavar="ID", description="Erase the rejection with this id.")
    ] = None,
    location: GalleryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Record that a face is not this person, or list or undo such rejections."""
    if undo_ids and name is not None:
        raise MienError("--undo takes only an id; `mien reject NAME` lists them.")
    print_result = ResultPrinter(as_json)
    with open_gallery(location, engine if image else None) as gallery:
        if undo_ids:
            gallery.unreject(*undo_ids)
            print_warning(f"Undid {format_count(len(set(undo_ids)), 'rejection')}.")
            return
        if image is None:
            rejections = gallery.rejections(name)
        else:
            try:
                rejections = [gallery.reject(name or "", image, face=face_index, force=force)]
            except ConflictError as error:
                raise MienError(
                    f"{image} is enrolled as {error.name}; move it with `mien rename --face {error.face_id} NAME`, "
                    "or remove it with --force."
                ) from None
    for rejection in rejections:
        record = {"id": rejection.id, "name": rejection.name, "source": rejection.source}
        print_result(record, f"{rejection.id}\tnot {rejection.name}\t{rejection.source}")


@app.command("rename")
def rename_person(
    old: Annotated[str, typer.Argument(description="The current name, or with --face a face's id.")],
    new: Annotated[str, typer.Argument(description="The new name.")],
    merge: Annotated[
        bool, typer.Option("--merge", description="If NEW is in the gallery too, make the two one person.")
    ] = False,
    is_face_id: FaceIdFlag = False,
    location: GalleryOption = None,
) -> None:
    """Rename a person, merge two, or move one face to someone else."""
    with open_gallery(location) as gallery:
        if is_face_id:
            gallery.move(old, new)
        else:
            try:
                gallery.rename(old, new, merge=merge)
            except NameTakenError as error:
                raise NameTakenError(f"{error} --merge makes them one person.") from None
    print_line(f"{old} is now {new}.")


@app.command("reindex")
@inject_engine
def reindex_gallery(engine: Engine, location: GalleryOption = None) -> None:
    """Recompute the gallery's embeddings with another pack, from its stored face crops."""
    with open_gallery(location) as gallery:
        crop_count = sum(gallery.counts().values()) + len(gallery.rejections())
        with show_progress("Reindexing", crop_count) as advance:
            face_count = gallery.reindex(engine, progress=advance)
    print_line(f"The gallery's {format_count(face_count, 'face')} now use the pack {engine.pack.name}.")


@app.command("export")
def export_gallery(
    archive: Annotated[Path, typer.Argument(description="The ZIP file to write.")], location: GalleryOption = None
) -> None:
    """Write the gallery to one file, as a backup or to move it."""
    if archive.is_file() and archive.stat().st_size and not zipfile.is_zipfile(archive):
        raise MienError(f"{archive} exists and is not an archive; choose another name.")
    with open_gallery(location) as gallery:
        face_count = gallery.export_archive(archive)
    print_line(f"Wrote {format_count(face_count, 'face')} to {archive}.")


@app.command("import")
@inject_engine
def import_gallery(
    engine: Engine,
    archive: Annotated[Path, typer.Argument(description="A file from `mien export`.")],
    location: GalleryOption = None,
) -> None:
    """Add an exported gallery's people to this one."""
    with open_gallery(location, engine, create=True) as gallery, show_progress("Importing") as advance:
        face_count = gallery.import_archive(archive, progress=advance)
    print_line(f"Added {format_count(face_count, 'face')}.")
