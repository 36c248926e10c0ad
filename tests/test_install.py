"""Installs from a wheel and from a git URL, into environments that hold only what pyproject.toml declares."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.corpora import write_voices

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = PROJECT["optional-dependencies"]


def run(*command, cwd=None, fails=False):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert bool(result.returncode) == fails, result.stdout + result.stderr
    return result.stdout + result.stderr


def closure(requirements):
    """The installed distributions that these requirements bring."""
    seen, waiting = set(), [(requirements, "")]
    while waiting:
        listed, extra = waiting.pop()
        for needed in map(Requirement, listed):
            if needed.marker is None or needed.marker.evaluate({"extra": extra}):
                new = {(canonicalize_name(needed.name), each) for each in ("", *needed.extras)} - seen
                seen |= new
                waiting += [(metadata.requires(name) or [], each) for name, each in new]
    return [metadata.distribution(name) for name in {name for name, _ in seen}]


class Environment:
    """The dependencies are links to ours, since fetching them again would take gigabytes. pip still checks them."""

    def __init__(self, folder, source):
        venv.create(folder, symlinks=os.name == "posix")
        paths = sysconfig.get_paths("venv", vars={"base": folder, "platbase": folder})
        self.packages, self.command = Path(paths["purelib"]), Path(paths["scripts"], "kmassets")
        needed = closure(PROJECT["dependencies"])
        tops = {each.locate_file(top) for each in needed for top in {file.parts[0] for file in each.files} - {".."}}
        for top in tops:
            (self.packages / top.name).symlink_to(top, top.is_dir())
        assert "Successfully installed kmassets-" in run(
            sys.executable, "-m", "pip", "--python", folder, "install", "--no-compile", source
        )


def contents(package):
    files = (path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(package): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a commit, so that work in progress is what gets tested."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "kmassets", folder / "kmassets", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        run("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    return Environment(folder / "environment", next(folder.glob("*.whl")))


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_runs_the_demo(from_wheel, repository, tmp_path):
    assert contents(from_wheel.packages / "kmassets") == contents(repository / "kmassets")
    run(from_wheel.command, "demo", "demo", cwd=tmp_path)
    assert len((tmp_path / "demo/out/labels/train.km").read_bytes().splitlines()) == 48
    assert b"PNMI" in (tmp_path / "demo/out/report.html").read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("ssl", ["--front-end", "hf:some/model:6"]),
        ("faiss", ["--engine", "faiss"]),
        ("ray", ["--ray-address", "local"]),
    ],
)
def test_a_missing_extra_names_what_to_install(from_wheel, tmp_path, extra, arguments):
    output = run(
        from_wheel.command, "fit", write_voices(tmp_path / "audio"), "-k", "3", "-o", "km.npz", *arguments,
        cwd=tmp_path, fails=True,
    )  # fmt: skip
    assert output.endswith("Run: pip install " + " ".join(f'"{library}"' for library in EXTRAS[extra]) + "\n")
    assert "Traceback" not in output


@pytest.mark.slow
def test_a_git_url_installs_the_same_files(repository, tmp_path):
    from_git = Environment(tmp_path / "environment", f"git+{repository.as_uri()}")
    assert contents(from_git.packages / "kmassets") == contents(repository / "kmassets")
    assert PROJECT["version"] in run(from_git.command, "--version", cwd=tmp_path)


def test_every_library_that_we_import_is_declared():
    """The demo does not reach every import, and a dependency of a dependency may be dropped."""
    imported = set()
    for path in (ROOT / "kmassets").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
                imported |= {name.partition(".")[0] for name in names}
    listed = [*PROJECT["dependencies"], *EXTRAS["ssl"], *EXTRAS["faiss"], *EXTRAS["ray"], *EXTRAS["subwords"]]
    declared = {canonicalize_name(Requirement(each).name) for each in listed}
    providers = metadata.packages_distributions()
    provided = {module for module, names in providers.items() if declared & set(map(canonicalize_name, names))}
    # torch brings its own Triton, and only a type checker imports _typeshed.
    assert imported - provided - sys.stdlib_module_names == {"kmassets", "triton", "_typeshed"}
