"""The base classes of dataset readers, and the registry that maps `kind` to a reader."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field, field_validator

from data_prep.config import BaseConfig, Fraction, PositiveInt
from data_prep.errors import InputError
from data_prep.io.archives import split_archive_path
from data_prep.io.image_discovery import walk_files
from data_prep.metadata.filters import ColumnSplit, Condition
from data_prep.metadata.manifest import Manifest
from data_prep.preprocessing.transforms import ImagePreprocessor
from data_prep.progress import ProgressCallback
from data_prep.registry import Registry

ImageSize = Annotated[int, Field(ge=16, le=1024)]


class Reader(BaseConfig):
    """The configuration of a dataset. Its fields are the keys of an entry of `datasets`.

    A subclass implements `read_manifest` and is decorated with `@READERS.register(kind)`.
    """

    default_smote: ClassVar[str] = "off"
    """The value of `smote` in experiments that train on this dataset and do not set it."""

    image_size: ImageSize = 84
    """The width and height of preprocessed images, in pixels."""
    colour: bool = True
    """Whether images have three channels. If false, they are converted to grayscale."""
    clahe: bool = False
    """Apply CLAHE (clip limit 2.0, 8 x 8 tiles) before resizing."""
    crop_border: bool = False
    """Crop the black border, then pad the image to a square."""
    where: dict[str, Condition] = Field(default={})
    """Select images by metadata, such as `{view: PA, sex: [F, M], age: {min: 18}}`."""
    test_classes: tuple[str, ...] | None = None
    """The novel classes; `*` is a wildcard. If there are none, all splits share the classes and
    the dataset is split by patient."""
    validation_classes: tuple[str, ...] | None = None
    """Base classes held out for tuning and early stopping. Default: the least frequent ones."""
    test_base_classes: bool = False
    """Also test on held-out patients of the base classes, as in generalized zero-shot learning."""
    attributes: Path | None = None
    """A table with a `class` column and numeric attribute columns, for zero-shot methods."""
    normal_class: str | None = None
    """The class of healthy cases. Every episode contains it in addition to disease classes."""
    split: ColumnSplit | None = None
    """Define the test split by site, scanner or date, such as `{column: site, test: [B]}`."""
    test_fraction: Fraction = 0.3
    """For classes that the splits share, the fraction of each class in the test split."""
    validation_fraction: Fraction = 0.2
    """For classes that the splits share, the fraction of the remainder in the validation split."""
    augment_to: Annotated[PositiveInt, Field(le=100_000)] | None = None
    """Oversample each class to this image count with random flips, rotations, zooms and intensity
    changes."""
    augment_test: bool = False
    """Also use the augmented images of `augment_to` in validation and test episodes."""

    @field_validator("test_classes", "validation_classes", mode="before")
    @classmethod
    def _wrap_single_name(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @property
    def preprocessor(self) -> ImagePreprocessor:
        return ImagePreprocessor(self.image_size, self.colour, self.clahe, self.crop_border)

    @abstractmethod
    def read_manifest(self, on_progress: ProgressCallback) -> Manifest:
        """List the images and their labels. The caller applies `where` and `split`.

        Args:
            on_progress: Receives the progress of slow steps.

        Returns:
            A manifest whose row order does not depend on the row order of a label file, because
            the dataset id hashes the rows in order.

        Raises:
            InputError: A file is missing or invalid.
        """


class DirectoryReader(Reader):
    """A dataset that the user provides in a directory or an archive."""

    setup_hint_template: ClassVar[str]
    """Instructions for errors about missing files. `{root}` expands to the absolute path."""

    root: Path
    """The directory or archive that contains the dataset."""

    @property
    def directory(self) -> Path:
        """`root` with `~` expanded. Raises `InputError` if it does not exist."""
        directory = self.root.expanduser()
        if not (directory.is_dir() or split_archive_path(str(directory))):
            raise InputError(f"root: the directory {directory} does not exist. {self.setup_hint}")
        return directory

    @property
    def setup_hint(self) -> str:
        return self.setup_hint_template.format(root=self.root.expanduser().absolute())

    def find_label_file(self, *filenames: str) -> Path:
        """Find a file in `root` or in its zip archives, ignoring case and a `.gz` suffix.

        Args:
            filenames: The accepted names, in order of preference.
        """
        for paths in self._iter_label_file_candidates():
            # Later entries overwrite earlier ones, so the shallowest path takes precedence.
            paths_by_name = {
                path.name.casefold().removesuffix(".gz"): path
                for path in sorted(paths, key=lambda path: (len(path.parts), path), reverse=True)
            }
            for filename in filenames:
                if filename.casefold() in paths_by_name:
                    return paths_by_name[filename.casefold()]
        raise InputError(f"{self.directory} does not contain {filenames[0]}. {self.setup_hint}")

    def _iter_label_file_candidates(self) -> Iterator[list[Path]]:
        """Yield the entries of `root`, then the members of each archive."""
        archives = [self.directory]
        if self.directory.is_dir():
            entries = sorted(self.directory.iterdir())
            yield entries
            archives = [path for path in entries if path.suffix.casefold() == ".zip"]
        for archive in archives:
            yield list(map(Path, walk_files(archive)))


READERS: Registry[type[Reader]] = Registry("dataset kind", "data_prep.readers")
