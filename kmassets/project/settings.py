"""``kmassets.toml``. docs/settings.md is checked against these classes."""

import difflib
import os
import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from kmassets.core.arrays import MAX_CLUSTERS
from kmassets.core.corpus import MAX_SHARDS
from kmassets.core.errors import InputError
from kmassets.core.files import address_of, as_path
from kmassets.formats.label_forms import FormName
from kmassets.stages.fit.request import MOST_STEPS

FILE_NAME = "kmassets.toml"


def _from_the_file(path: Path, info: ValidationInfo) -> Path:
    if any(character < " " for character in str(path)):  # As "C:\new\train" comes to.
        raise ValueError("Write a path with backslashes in 'single quotes'")
    if address_of(path):
        return as_path(path)
    return Path(os.path.abspath((info.context or {})["folder"] / os.path.expanduser(path)))  # noqa: PTH100, PTH111


def _an_address(text: str) -> str:
    if not (address := address_of(text.strip())):
        raise ValueError("Give an address, such as s3://bucket/labels")
    return address


ProjectPath = Annotated[Path, AfterValidator(_from_the_file)]
Clusters = Annotated[int, Field(ge=1, le=MAX_CLUSTERS, strict=True)]
StreamClusters = Annotated[
    Annotated[Clusters, Tag("<one>")] | Annotated[list[Clusters], Field(min_length=1), Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list) else "<one>"),
]
Shards = Annotated[int, Field(ge=1, le=MAX_SHARDS, strict=True)]
Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Effort = Annotated[Literal["quick", "standard", "thorough"], Word]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class SplitSettings(_Table):
    """A split is a path, or a table that says more about it."""

    path: ProjectPath = Field(validation_alias=AliasChoices("path", "features"))
    stored: bool = Field(default=False, exclude=True)
    manifest: ProjectPath | None = None
    rate: float | None = Field(default=None, gt=0)
    root: ProjectPath | None = None
    audio_column: str | None = None
    shards: Shards | None = None
    reference: ProjectPath | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_path(cls, value: object) -> object:
        """Take a bare path for a table. The key ``features`` says that the split is not audio."""
        return value | {"stored": "features" in value} if isinstance(value, dict) else {"path": value}


class FeatureSettings(_Table):
    """The table ``[features]``: how audio becomes frames."""

    front_end: str | None = None
    options: dict[str, Any] = {}
    shards: Shards = 1
    store: bool = True
    skip_bad: bool = False


class CmvnSettings(_Table):
    """The table ``[cmvn]``: normalisation, and the files of statistics."""

    apply: Annotated[Literal["none", "global", "speaker"], Word] = "none"
    formats: list[Annotated[Literal["wenet", "kaldi", "kaldi-text", "espnet", "fairseq"], Word]] = []


class CodebookSettings(_Table):
    """The table ``[codebook]``: the global fit."""

    k: StreamClusters = 100
    residual: int = Field(default=1, ge=1, le=MOST_STEPS, strict=True)
    effort: Effort = "standard"
    seed: int = Field(default=0, ge=0, lt=2**63)
    engine: Annotated[Literal["native", "sklearn", "faiss"], Word] = "native"
    percent: float | None = Field(default=None, gt=0, le=1)
    splits: list[str] = Field(default=["train"], min_length=1)
    balance: float | None = Field(default=None, ge=0, le=1)
    restarts: int = Field(default=1, ge=1)
    passes: int | None = Field(default=None, ge=1)
    spherical: bool = False
    use: str | None = None
    trust: bool = False
    margin: float = Field(default=0.01, ge=0, lt=1)

    def changed(self, changes: dict[str, Any]) -> "CodebookSettings":
        """Copy these settings with other values, which are checked as the file's were."""
        try:
            return CodebookSettings.model_validate(self.model_dump() | changes)
        except ValidationError as error:
            raise _explain("the run's configuration", error) from None


class SpeakerSettings(_Table):
    """The table ``[speakers]``: a codebook for each speaker."""

    k: Clusters = 1000
    effort: Effort | None = None
    pattern: str | None = None


class LabelSettings(_Table):
    """The table ``[labels]``: what is written besides fairseq's files."""

    forms: list[Annotated[FormName, Word]] = []
    subwords: Clusters | None = None
    write_audio: bool = False
    publish: Annotated[str, AfterValidator(_an_address)] | None = None


class ComputeSettings(_Table):
    """The table ``[compute]``: where the work is done."""

    device: str = "auto"
    threads: int | None = Field(default=None, ge=1)
    memory: str | int | None = None
    gpu_kernel: Annotated[Literal["auto", "torch", "triton"], Word] = "auto"
    ray_address: str | None = None


class ScheduleSettings(_Table):
    """The table ``[schedule]``: when Dagster runs the project."""

    cron: str = "0 3 * * 0"


class Settings(_Table):
    """All of ``kmassets.toml``."""

    splits: dict[str, SplitSettings]
    features: FeatureSettings = FeatureSettings()
    cmvn: CmvnSettings = CmvnSettings()
    codebook: CodebookSettings = CodebookSettings()
    speakers: SpeakerSettings | None = None
    labels: LabelSettings = LabelSettings()
    compute: ComputeSettings = ComputeSettings()
    schedule: ScheduleSettings = ScheduleSettings()


def keys_of(*tables: str, but: Collection[str] = ()) -> set[str]:
    """Every key of these tables, or of the whole file, as ``table.key``, less the keys in ``but``."""
    keys = set()
    for table in tables or Settings.model_fields:
        declared = Settings.model_fields[table].annotation
        (model,) = (own for own in (declared, *get_args(declared)) if own in _Table.__subclasses__())
        keys |= {f"{table}.{key}" for key in model.model_fields if key not in but}
    return keys


def find_settings(place: str | os.PathLike[str] | None = None) -> Path:
    """The file that a path or a folder means. With none: ``$KMASSETS_CONFIG``, else the current folder's."""
    path = Path(os.path.abspath(place or os.environ.get("KMASSETS_CONFIG") or FILE_NAME))  # noqa: PTH100
    return path / FILE_NAME if path.is_dir() else path


def read_settings(path: Path) -> Settings:
    """Read and check a project's file. Its inputs are not touched."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        settings = Settings.model_validate(content, context={"folder": path.parent})
    except OSError as error:
        raise InputError(path, str(error.strerror).lower(), "Make a project with `kmassets init`") from error
    except UnicodeDecodeError:
        raise InputError(path, "is not UTF-8 text", "Save it as UTF-8") from None
    except ValidationError as error:
        raise _explain(path, error) from None
    except (ValueError, RecursionError) as error:
        remedy = "Put text in quotes, and a Windows path in 'single quotes'"
        raise InputError(path, f"is not valid TOML: {error}", remedy) from None
    if "train" not in settings.splits:
        raise InputError(path, "[splits] has no train", 'Add train = "PATH": statistics and codebooks come from it')
    fitted = settings.codebook.splits
    if wrong := [name for name in fitted if name not in settings.splits or fitted.count(name) > 1]:
        raise InputError(path, f"codebook.splits has {wrong[0]!r}", f"Name each once, of {', '.join(settings.splits)}")
    if fitted != ["train"] and settings.cmvn.apply == "speaker":
        raise InputError(path, 'apply = "speaker" goes with a fit to train alone', "Remove it, or codebook.splits")
    return settings


def _explain(path: Path | str, error: ValidationError) -> InputError:
    first = min(error.errors(), key=lambda found: found["type"] == "missing")  # A misspelt key explains a missing one.
    key = ".".join(str(part) for part in first["loc"] if part not in {"<one>", "<list>"})  # The forms of k.
    if first["type"] == "extra_forbidden":
        known = {name for table in _Table.__subclasses__() for name in table.model_fields} - {str(first["loc"][-1])}
        close = difflib.get_close_matches(str(first["loc"][-1]).lower(), sorted(known), 1)
        return InputError(path, f"{key} is not a setting", f"Write {close[0]}" if close else "See docs/settings.md")
    cause = f"{key} is missing" if first["type"] == "missing" else f"{key} is {first['input']!r}"
    remedy = first["msg"].replace("Input should", "It should").replace("Field required", "Add it")
    return InputError(path, cause, remedy.removeprefix("Value error, "))
