"""An environment with only some of the installed packages. They are linked, so nothing is downloaded."""

import venv
from importlib import metadata

from packaging.requirements import Requirement

from support.shared_data import REPOSITORY


def bare_python(folder, packages, code):
    """An interpreter that has `packages`, what they require, and the packages in the folder `code`."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    (site / "code.pth").write_text(str(code))
    waiting = list(packages)
    while waiting:
        installed = metadata.distribution(waiting.pop())
        for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(installed.locate_file(name))
        required = map(Requirement, installed.requires or ())
        waiting += [each.name for each in required if not each.marker or each.marker.evaluate({"extra": ""})]
    return folder / "bin" / "python"


def linked_code(folder):
    """A folder with the checkout's packages that score."""
    folder.mkdir()
    (folder / "incdt_core").symlink_to(REPOSITORY / "incdt_core")
    (folder / "incdt_schemas").symlink_to(REPOSITORY / "schemas")
    return folder
