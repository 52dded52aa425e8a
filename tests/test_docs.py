"""The examples in the manual and in docstrings. Every command is parsed, and run unless `SKIP_PATTERNS` matches."""

import doctest
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import typer
from PIL import Image

import mien
from benchmarks import stereo_scenes as scenes
from mien.cli.app import app
from mien.io.files import ArrayArchive
from mien.scoring.defaults import COMPOSITES_PATH
from tests import sample_images
from tests.sample_videos import make_frame, write_video

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8")
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
SKIP_PATTERNS = {
    "does not terminate": r"mien serve|camera:\d|rtsp://",
    "needs a server or a GPU": r"postgresql://|--ray|--device cuda",
    "needs a calibrated appearance model": r"verify .*--pack photos\.npz",
    "needs third-party models": r"\.insightface/",
    "needs more images": r"\$MIEN_DATA|train (aam|ica)|stereo (calibrate|merge)|calibrate people/|reproduce",
}
# Every example image with an enrolled person shows this one.
EXPECTED_NAME = "Barack Obama"


def extract_examples(page):
    """Yield (language, source) for each Python block and each `mien` command of `page`, in order."""
    for language, block in re.findall(r"```(\w*)\n(.*?)```", PAGES[page], re.DOTALL):
        if language == "python":
            yield language, block
        else:
            for line in re.findall(r"(?m)^(?:\$ )?(mien .*)", block.replace("\\\n", "")):
                yield "sh", line


def split_arguments(command_line):
    return shlex.split(command_line, comments=True)[1:]


def resolve_subcommand(arguments):
    """Return the subcommand that the leading `arguments` name, and the remaining arguments."""
    subcommand = typer.main.get_command(app)
    while arguments and arguments[0] in getattr(subcommand, "commands", ()):
        subcommand = subcommand.commands[arguments[0]]
        arguments = arguments[1:]
    return subcommand, arguments


def write_synthetic_images(directory, engine):
    """Write the masked and stereo images, and their rig, to `directory`."""
    portrait = sample_images.read_pixels(sample_images.OBAMA)
    face = engine.main_face(sample_images.OBAMA)
    masked = sample_images.add_mask(portrait, face)
    mesh = scenes.position_mesh(scenes.build_print(portrait, face.landmarks), (0, -20, 700))
    left, right = scenes.render_views(scenes.DOOR_RIG, [mesh], np.random.default_rng(0))
    images = {
        "masked.jpg": masked,
        "damaged.png": masked,
        "hole.png": (masked != portrait).any(axis=2),
        "left.jpg": left,
        "right.jpg": right,
        "side-by-side.jpg": np.hstack([left, right]),
    }
    for name, pixels in images.items():
        Image.fromarray(pixels).save(directory / name, quality=95)
    scenes.DOOR_RIG.save(directory / "rig.json")


def write_calibration_images(directory):
    """Write 30 composite faces to `directory`. The samples have too few identities for a calibration."""
    directory.mkdir()
    composites = ArrayArchive(COMPOSITES_PATH, "composites")
    encoded_images = np.split(composites["pictures"], composites["ends"][:-1])
    _, first_indices = np.unique(composites["people"], return_index=True)
    for index in first_indices[:30]:
        (directory / f"{index}.jpg").write_bytes(encoded_images[index].tobytes())


@pytest.fixture(scope="module")
def example_directory(engine, tmp_path_factory):
    """Return a directory with every file that the examples name."""
    directory = shutil.copytree(sample_images.SAMPLES_DIRECTORY, tmp_path_factory.mktemp("docs") / "files")
    write_synthetic_images(directory, engine)
    write_calibration_images(directory / "staff")
    video_path = write_video(directory / "clip.mp4", [make_frame(sample_images.SPEECH)] * 5)
    source_paths = {
        "a.jpg": sample_images.OBAMA,
        "b.jpg": sample_images.SPEECH,
        "turned.jpg": sample_images.SPEECH,
        "party.jpg": sample_images.BIDEN_AND_OBAMA,
        "door.mp4": video_path,
        "in.mp4": video_path,
        "photos.npz": ROOT / "tests/stored/aam-1.npz",
        "heads.npz": ROOT / "tests/stored/aam-1.npz",
        "ica.npz": ROOT / "tests/stored/ica-1.npz",
    }
    for name, source_path in source_paths.items():
        shutil.copy(source_path, directory / name)
    (directory / "people/Barack Obama").mkdir()
    for path in (sample_images.SPEECH, sample_images.DARK_SPEECH):
        shutil.copy(path, directory / "people/Barack Obama")
    for name in ("family", "more-people", "Pictures", "DIR"):
        shutil.copytree(directory / "people", directory / name)
    shutil.copy(sample_images.HOPPER, directory / "family")
    (directory / "pairs.csv").write_text(
        "Barack Obama.jpg,Barack Obama/speech.jpg,yes\nBarack Obama.jpg,Eileen Collins.jpg,no\n"
    )
    (directory / "heads").mkdir()
    return directory


@pytest.fixture
def example_globals(engine, gallery):
    """Return the variables that the Python examples use without defining them."""
    rng = np.random.default_rng(0)
    face_box = engine.main_face(sample_images.OBAMA).box
    face_patch = Image.open(sample_images.OBAMA).convert("L").crop(face_box).resize((19, 19))
    faces = np.asarray(face_patch) + rng.normal(0, 9, (40, 19, 19))
    samples = rng.normal(size=(60, 8))
    return {
        "mien": mien,
        "engine": engine,
        "gallery": gallery,
        "faces": faces,
        "nonfaces": rng.uniform(0, 255, faces.shape),
        "patches": faces[:3],
        "samples": samples,
        "noisy": samples[:3],
        "damaged": samples[:3],
        "hidden": np.arange(8) < 2,
    }


@pytest.fixture
def _working_directory(example_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_directory, tmp_path / "files"))
    monkeypatch.setenv("MIEN_GALLERY", str(tmp_path / "people.db"))


def collect_doctests():
    source_root = Path(mien.__file__).parents[1]
    doctests = []
    for path in sorted(source_root.glob("mien/**/*.py")):
        if ">>> " in path.read_text("utf-8"):
            module_name = ".".join(path.relative_to(source_root).with_suffix("").parts).removesuffix(".__init__")
            doctests += doctest.DocTestFinder().find(import_module(module_name), globs={"mien": mien})
    return [test for test in doctests if test.examples]


def check_python_output(source, output):
    """Assert that the Python example `source` printed correct matches as `output`, with no refusal."""
    if re.search(r"print\(.*\.same", source):
        assert {line.split()[0] for line in output.splitlines()} == {"True"}, source
    elif re.search(r"print\(.*\.name", source):
        assert EXPECTED_NAME in output, source
        assert "Eileen Collins" not in output, source
    else:
        assert "print(" not in source, f"Add an expected output for this example:\n{source}"


def check_command(command_line, run_command):
    """Parse `command_line` and, unless it must be skipped, assert that it succeeds under `run_command`."""
    arguments = split_arguments(command_line)
    subcommand, remaining_arguments = resolve_subcommand(arguments)
    assert not hasattr(subcommand, "commands"), command_line
    subcommand.make_context("mien", list(remaining_arguments))
    if any(re.search(pattern, shlex.join(["mien", *arguments])) for pattern in SKIP_PATTERNS.values()):
        return
    result = run_command(*(argument.removeprefix("~/") for argument in arguments))
    assert result.exit_code == 0, (command_line, result.output)
    if arguments[0] == "identify":
        assert EXPECTED_NAME in result.stdout, (command_line, result.output)


@pytest.mark.usefixtures("_working_directory")
@pytest.mark.parametrize("example", collect_doctests(), ids=lambda example: example.name)
def test_docstring_example_passes(example, gallery):
    """The examples assume that `mien` is imported, and that people.db has Barack Obama and Eileen Collins."""
    gallery.close()
    shutil.copy("../people.db", "people.db")
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(example).failed == 0


@pytest.mark.usefixtures("_working_directory")
@pytest.mark.parametrize("page", [page for page in PAGES if any(extract_examples(page))])
def test_page_examples_give_correct_results(page, example_globals, command, capsys):
    for language, source in extract_examples(page):
        if language == "python":
            capsys.readouterr()
            exec(compile(source, page, "exec"), example_globals)
            check_python_output(source, capsys.readouterr().out)
        else:
            check_command(source, command)


@pytest.mark.parametrize("page", PAGES)
def test_inline_commands_and_options_exist(page):
    for command_line in re.findall(r"`(mien\s[^`]+)`", PAGES[page]):
        subcommand, arguments = resolve_subcommand(split_arguments(command_line))
        valid_options = {"--help"}
        for parameter in subcommand.params:
            valid_options.update(parameter.opts, parameter.secondary_opts)
        assert {argument for argument in arguments if argument.startswith("-")} <= valid_options, command_line
        if hasattr(subcommand, "commands") and arguments:
            assert not re.fullmatch("[a-z]+", arguments[0]), f"Unknown subcommand in {command_line}"


@pytest.mark.parametrize("page", PAGES)
def test_link_fragments_match_headings(page):
    for link, fragment in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)\)", PAGES[page]):
        target_path = (ROOT / page).parent / link if link else ROOT / page
        headings = re.findall(r"(?m)^#+ (.*)", target_path.read_text("utf-8"))
        assert fragment in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES)
def test_link_targets_exist(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", PAGES[page])
    assert [link for link in links if not ((ROOT / page).parent / link).exists()] == []
