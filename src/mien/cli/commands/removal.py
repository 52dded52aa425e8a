"""The commands that remove people, erase them, and undo changes."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

import mien
from mien.cli.commands.gallery import FaceIdFlag
from mien.cli.options import GalleryOption, JsonOption, inject_engine, open_gallery
from mien.cli.output import ResultPrinter, format_count, print_line, print_warning
from mien.engine import Engine
from mien.errors import MienError, NotFoundError
from mien.library.types import ForgetPreview, LibraryFace

if TYPE_CHECKING:  # SQLAlchemy is slow to import
    from mien.gallery.gallery import Gallery

app = typer.Typer()


@app.command("remove")
def remove_person(
    name: Annotated[str, typer.Argument(description="The person's name.")], location: GalleryOption = None
) -> None:
    """Take a name out of the gallery. Its photographs and visits stay, unnamed."""
    with open_gallery(location) as gallery:
        _remove_person(gallery, name)


@app.command("undo")
@inject_engine
def undo_action(
    engine: Engine,
    action_id: Annotated[
        int | None, typer.Argument(metavar="[ID]", description="An id from --list. By default the latest action.")
    ] = None,
    show_list: Annotated[bool, typer.Option("--list", description="List the actions, newest first.")] = False,
    location: GalleryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Undo an enrolment, a correction, a rename or a removal."""
    print_result = ResultPrinter(as_json)
    with open_gallery(location, None if show_list else engine) as gallery:
        library = mien.Library(gallery)
        for action in library.actions() if show_list else [library.undo(action_id)]:
            time = action.time.astimezone().isoformat(" ", "seconds") if action.time else None
            text = f"{action.id}\t{time or ''}\t{action.description}" if show_list else f"Undone: {action.description}."
            print_result({"id": action.id, "description": action.description, "time": time}, text)


@app.command("forget")
def forget_people(
    names_or_ids: Annotated[
        list[str], typer.Argument(metavar="NAME...", description="Names, or with --face the ids of faces.")
    ],
    is_face_id: FaceIdFlag = False,
    include_doubtful: Annotated[
        bool, typer.Option("--doubtful", description="Also erase the faces that Mien only asks about.")
    ] = False,
    is_dry_run: Annotated[bool, typer.Option("--dry-run", description="Only show what would be erased.")] = False,
    is_confirmed: Annotated[bool, typer.Option("--yes", "-y", description="Do not ask for confirmation.")] = False,
    location: GalleryOption = None,
) -> None:
    """Permanently erase people, or single faces, from the gallery."""
    with open_gallery(location) as gallery:
        if is_face_id:
            if is_dry_run or include_doubtful:
                raise MienError("--dry-run and --doubtful apply to people; give names, without --face.")
            gallery.remove(*names_or_ids)
        elif is_dry_run:
            for line in _describe_preview(gallery, gallery.preview_forget(*names_or_ids)):
                print_line(line)
            return
        elif is_confirmed or not _is_interactive():
            _forget_without_asking(gallery, names_or_ids, include_doubtful=include_doubtful)
        elif not _forget_interactively(gallery, names_or_ids, include_doubtful=include_doubtful):
            return
    print_line(f"Forgot {', '.join(names_or_ids)}.")


def _is_interactive() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())


def _remove_person(gallery: Gallery, name: str) -> None:
    action_id = gallery.remove_person(name)
    print_line(f"Removed {name}. `mien undo {action_id}` restores them.")


def _find_preview(gallery: Gallery, names: list[str]) -> ForgetPreview | None:
    """Return the preview for `names`, or None if one is not in the gallery: `forget` also accepts removed people."""
    try:
        return gallery.preview_forget(*names)
    except NotFoundError:
        return None


def _forget_without_asking(gallery: Gallery, names: list[str], *, include_doubtful: bool) -> None:
    preview = _find_preview(gallery, names)
    doubtful_faces = preview.doubtful if preview else ()
    gallery.forget(*names, faces=[face.id for face in doubtful_faces if include_doubtful])
    if doubtful_faces and not include_doubtful:
        print_warning(f"Kept {format_count(len(doubtful_faces), 'doubtful face')}, which may be someone else's:")
        for face in doubtful_faces:
            print_warning(f"  {_describe_face(gallery, face)}")


def _forget_interactively(gallery: Gallery, names: list[str], *, include_doubtful: bool) -> bool:
    """Show what would be erased of `names`, and do what the user chooses. Return True if they were forgotten."""
    if not (preview := _find_preview(gallery, names)):
        typer.confirm("Not all of these names are in the gallery. Erase them, if they were removed?", abort=True)
        gallery.forget(*names)
        return True
    for line in _describe_preview(gallery, preview):
        print_line(line)
    print_line("This cannot be undone. If only the name is wrong, rename or remove it: that keeps the photographs.")
    choice = typer.prompt("Type forget, rename, remove or cancel", default="cancel").strip().casefold()
    if choice == "forget":
        face_ids = [
            face.id
            for face in preview.doubtful
            if include_doubtful or typer.confirm(f"Also erase doubtful face {face.id}?")
        ]
        gallery.forget(*names, faces=face_ids)
        return True
    if choice not in ("rename", "remove"):
        print_line("Nothing was changed.")
        return False
    for name in names:
        if choice == "remove":
            _remove_person(gallery, name)
        else:
            new_name = typer.prompt(f"New name for {name}")
            gallery.rename(name, new_name)
            print_line(f"{name} is now {new_name}.")
    return False


def _describe_preview(gallery: Gallery, preview: ForgetPreview) -> list[str]:
    enrolled_text = format_count(preview.enrolled_faces, "enrolled face")
    library_text = f"{format_count(preview.faces, 'face')} in {format_count(preview.photos, 'photograph')}"
    lines = [f"This erases {enrolled_text}, {library_text}, and {format_count(preview.visits, 'visit')}."]
    lines.append("It also empties the undo history, which holds faces.")
    if preview.doubtful:
        lines.append(f"{format_count(len(preview.doubtful), 'doubtful face')} may be theirs, or someone else's:")
        lines += [f"  {_describe_face(gallery, face)}" for face in preview.doubtful]
    return lines


def _describe_face(gallery: Gallery, face: LibraryFace) -> str:
    library = mien.Library(gallery)
    if face.photo is None:
        visit = library.visit(face.id)
        return f"{face.id}\ta visit to {visit.camera} at {visit.start.astimezone():%Y-%m-%d %H:%M}"
    return f"{face.id}\t{library.photo(face.photo).path} at x={face.box[0]:.0f}, y={face.box[1]:.0f}"
