"""Read a table that lists image files, as in `path,label`."""

from pathlib import Path

from demur.datasets.dataset import Dataset
from demur.datasets.grids import Grid
from demur.datasets.tables import make_table, usual_width
from demur.errors import DataError, listing
from demur.inputs.images import SUFFIXES


def is_image_list(grid: Grid) -> bool:
    """Whether rows name image files and little else, or the header is `path,label,...`."""
    names_images = any(_is_image_path(cell) for row in grid[:20] for cell in row)
    header = {cell.casefold() for cell in grid[0]} if grid else set()
    return names_images and (usual_width(grid) <= 2 or {"path", "label"} <= header)


def read_image_list(path: Path, grid: Grid, target: str | None = None) -> Dataset:
    """Paths are relative to the list's own folder. The header is optional."""
    first_row = grid[0] if grid else []
    names = None
    if any(map(_is_image_path, first_row)):
        names = ["path" if _is_image_path(cell) else "label" for cell in first_row]
    table = make_table(path, grid, names)
    with_paths = [name for name, cells in table.columns.items() if any(map(_is_image_path, cells))]
    files = table.find("path") or next(iter(with_paths), None)
    if files is None:
        raise DataError(
            f"{path} should list image files, as in path,label; it has {listing(table.columns)}"
        )
    others = [name for name in table.columns if name != files]
    only_other = others[0] if len(others) == 1 else None
    label = table.require(target) if target else table.find("label") or only_other
    images = [path.parent / cell.replace("\\", "/") for cell in table.columns[files]]
    return Dataset(path, [str(image) for image in images], images, table.labels(label))


def _is_image_path(cell: str) -> bool:
    return cell.lower().endswith(SUFFIXES)
