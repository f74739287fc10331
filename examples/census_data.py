"""The columns and files of the Adult ("Census Income") data set, for the other examples.

The data set is by Barry Becker and Ronny Kohavi, from the UCI Machine Learning Repository.
"""

import argparse
import pathlib
import random

COLUMNS = [
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation",
    "relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week",
    "native-country", "label",
]  # fmt: skip
NUMBERS = ["age", "education-num", "capital-gain", "capital-loss", "hours-per-week"]
CATEGORIES = [
    "workclass", "education", "marital-status", "occupation", "relationship", "race", "sex",
    "native-country",
]  # fmt: skip
LABEL = "label"
LABELS = ["<=50K", ">50K"]


def find_files(folder: str | pathlib.Path | None, scratch: pathlib.Path) -> tuple[str, str]:
    """Returns the paths of `adult.data` and `adult.test`, gzipped or not.

    With no folder, makes up a small sample of the same shape in `scratch`.
    """
    if folder is None:
        folder = scratch
        write_sample(scratch)

    def find(name: str) -> str:
        for path in (pathlib.Path(folder, name), pathlib.Path(folder, f"{name}.gz")):
            if path.exists():
                return str(path)
        raise SystemExit(f"{folder} has neither {name} nor {name}.gz")

    return find("adult.data"), find("adult.test")


def is_record(line: str) -> bool:
    """The files end with a blank line, and the test file starts with a comment."""
    return bool(line.strip()) and not line.startswith("|")


def tidy(line: str) -> str:
    """Removes the space after each comma, and the full stop after the test file's labels."""
    return line.strip().replace(", ", ",").removesuffix(".")


def write_sample(folder: pathlib.Path, rows: int = 600) -> None:
    rng = random.Random(0)

    def line() -> str:
        age, years, hours = rng.randint(17, 80), rng.randint(1, 16), rng.randint(10, 70)
        cells = {
            name: f"{name.title()}-{min(rng.randrange(6), rng.randrange(6))}" for name in CATEGORIES
        }
        cells |= {
            "age": str(age),
            "fnlwgt": str(rng.randint(20_000, 500_000)),
            "education-num": str(years),
            "capital-gain": str(rng.choice([0, 0, 0, rng.randint(100, 20_000)])),
            "capital-loss": str(rng.choice([0, 0, 0, rng.randint(100, 3_000)])),
            "hours-per-week": str(hours),
            LABEL: LABELS[age + 6 * years + hours + rng.gauss(0, 10) > 160],
        }
        return ", ".join(cells[name] for name in COLUMNS)

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adult.data").write_text("".join(f"{line()}\n" for _ in range(rows)) + "\n")
    test = "".join(f"{line()}.\n" for _ in range(rows // 2))
    (folder / "adult.test").write_text(f"|A made-up sample\n{test}\n")


def parser(description: str) -> argparse.ArgumentParser:
    """Returns a parser of the arguments that every census example takes."""
    result = argparse.ArgumentParser(description=description.splitlines()[0])
    result.add_argument(
        "folder", nargs="?", help="holds adult.data and adult.test; default: a sample"
    )
    result.add_argument(
        "--v1", action="store_true", help="use the placeholder and Session front end"
    )
    return result
