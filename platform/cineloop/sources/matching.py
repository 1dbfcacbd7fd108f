"""Finding the files that a sheet's rows speak of."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import date
from functools import cached_property
from typing import NamedTuple, Self

import polars as pl

from cineloop.errors import InputError
from cineloop.sources.dates import read_dates, readings
from cineloop.sources.problems import Problem, rows_in_words
from cineloop.sources.sheet import Sheet
from cineloop.sources.spelling import plain_id

SUFFIX = re.compile(r"(\.nii)?\.[A-Za-z][A-Za-z0-9]{1,4}$")
LONG_ID = 5  # characters: longer than a year or a series number
LINKS = {"row": pl.Int64, "file": pl.String}
VISIT_TAGS = dict.fromkeys(("id_tag", "accession_tag", "date_tag"), pl.String)
# The dataset's images that are not in this source. They have an `id_tag` where this sheet has spoken of them.
ELSEWHERE = pl.DataFrame(schema=dict.fromkeys(("patient", "study", "date_tag", "id_tag", "patient_tag"), pl.String))
TWO_PEOPLE = "two people have that patient id, from different issuers. Name the study by its accession number"

# The name to use for a kind of id, such as "patient", and the id as written.
Alias = Callable[[str, str], str | None]


class Tags(NamedTuple):
    """What a Scan says of whose it is."""

    patient_id: str | None = None
    study_id: str | None = None
    issuer: str | None = None
    accession: str | None = None
    study_date: date | None = None

    @classmethod
    def of(cls, scan: object) -> Self:
        return cls(*(getattr(scan, name) for name in cls._fields))


def visit_tags(scan: object, alias: Alias) -> dict[str, str | None]:
    """The VISIT_TAGS of a Scan or its Tags. A date goes with the id, so that no two patients share its alias."""
    tags = Tags.of(scan)
    patient = alias("patient", tags.patient_id) if tags.patient_id else None
    return {
        "id_tag": patient,
        "accession_tag": alias("accession", tags.accession) if tags.accession else None,
        "date_tag": alias("date", f"{patient} {tags.study_date}") if tags.study_date else None,
    }


def _steps(path: str) -> list[str]:
    return [step for step in re.split(r"[\\/]", unicodedata.normalize("NFC", path)) if step not in ("", ".")]


def _loose_steps(path: str) -> list[str]:
    return [plain_id(step) for step in _steps(SUFFIX.sub("", path))]


class FileFinder:
    """Finds a file by its path from the top of the source, by the end of that path, or by a longer path."""

    def __init__(self, files: Sequence[str], top: str) -> None:
        self._files, self._exact, self._top = files, set(files), plain_id(top)

    def find(self, written: str) -> list[str]:
        """Several files mean that the name is ambiguous. Letter case, the suffix and leading zeros may differ."""
        if (as_written := "/".join(_steps(written))) in self._exact:
            return [as_written]
        steps = [plain_id(step) for step in _steps(written)]
        inside = [steps[n + 1 :] for n, step in enumerate(steps) if step == self._top]
        for path in ("/".join(tail) for tail in (steps, *inside)):
            if found := self._by_ending.get(f"/{path}") or self._by_ending.get(path):
                return found
        return []

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file in self._files:
            for steps in {tuple(map(plain_id, _steps(file))), tuple(_loose_steps(file))}:
                for ending in ("/" + "/".join(steps), *("/".join(steps[n:]) for n in range(1, len(steps)))):
                    index[ending].append(file)
        return index


def aliased(ids: pl.Series, kind: str, alias: Alias) -> pl.Series:
    names = {text: alias(kind, text) for text in ids.drop_nulls().unique(maintain_order=True)}
    return ids.replace_strict(names, default=None, return_dtype=pl.String)


def with_aliases(sheet: Sheet, alias: Alias) -> pl.DataFrame:
    """The sheet's rows with all of `patient`, `study`, `accession` and `date`, and the ids as aliases.

    `_days` has what the date may mean. `_visit` is a study id made of the accession number, or of patient and date.
    """
    absent = [kind for kind in ("patient", "study", "accession", "date") if kind not in sheet.rows.columns]
    rows = sheet.rows.drop("file", "mask", strict=False).with_columns(pl.lit(None, pl.String).alias(n) for n in absent)
    header = next((header for header, column in sheet.read_as.items() if column == "date"), "")
    days = {text: sorted(map(str, it)) for text, it in read_dates(rows["date"].drop_nulls().unique(), header).items()}
    days_of = pl.DataFrame(list(days.items()), {"date": pl.String, "_days": pl.List(pl.String)}, orient="row")
    rows = rows.join(days_of, on="date", how="left", maintain_order="left").with_columns(
        *(aliased(rows[kind], kind, alias) for kind in ("patient", "study", "accession")),
        _study_as_accession=aliased(rows["study"] if sheet.key != "file" else rows["accession"], "accession", alias),
        _visit=pl.when(aliased(rows["accession"], "accession", alias).is_not_null()).then("accession"),
    )
    day = pl.when(pl.col("_days").list.len() > 0).then(pl.col("_days").list.join(" or "))
    visits = rows.select(pl.coalesce("_visit", pl.concat_str("patient", day, separator=" "))).to_series()
    return rows.with_columns(aliased(visits, "study", alias))


class Matcher:
    """Links the rows of a sheet with no file column to scans. Both tables hold aliases.

    A row finds its study by study id, then by accession number, then by patient and date, and only if the files can
    tell none of these by its patient alone.
    """

    def __init__(
        self, sheet: Sheet, rows: pl.DataFrame, scans: pl.DataFrame, alias: Alias, elsewhere: pl.DataFrame
    ) -> None:
        self.name, self.rows, self.alias, self.elsewhere = sheet.name, rows, alias, elsewhere
        self.problems: list[Problem] = []
        folders = (
            scans["file"].str.extract(r"^(.*)/") if "date" in sheet.rows.columns else scans["file"].clear(len(scans))
        )
        dates = aliased(folders, "", lambda _, folder: _date_in(folder))
        self.scans = scans.with_columns(_folder_date=dates)
        self.of_patient, self._patient_by_folder = self._link(rows, "patient", ("patient", "patient_tag", "id_tag"))

    def links(self) -> pl.DataFrame:
        """`row`, `file`, `_by` (the column that matched) and `_doubt`: why the row's study is not known, if so."""
        found = pl.DataFrame(schema=LINKS | {"_by": pl.String})
        steps = {"study": self._by_study, "accession": self._by_accession, "date": self._by_date}
        for name, step in (steps | {"patient": self._by_patient}).items():
            found = pl.concat([found, step(self.rows.join(found, on="row", how="anti")).with_columns(_by=pl.lit(name))])
        if self._patient_by_folder and found["_by"].is_in(["date", "patient"]).any():
            self._note_folders("patient")

        pairs = self._joined(found)
        day = pl.coalesce("date_tag", "_folder_date")
        study = pl.struct("patient_right", pl.coalesce("study_right", day, "accession_tag", "_visit"))
        by = pl.col("_by")
        # Files that cannot tell their study are the row's, if it names one. Others may be a returning patient's.
        is_rows_own = (pl.coalesce("study_right", "_visit") == pl.col("_visit")).fill_null(False)
        may_mean = pl.when(by == "date").then(pl.col("date_tag") == pl.col("date_tag_there")).otherwise(~is_rows_own)
        met = pairs.filter(by.is_in(["date", "patient"])).with_columns(patient=pl.coalesce("patient_right", "patient"))
        met = met.join(self.elsewhere, on="patient", suffix="_there")
        rivalled = met.filter(may_mean, pl.col("study_there").ne_missing(pl.col("study_right")))["row"].implode()
        several = (study.n_unique().over("row") > 1) | pl.col("row").is_in(rivalled)
        rows_of_patient = pl.col("_visit").drop_nulls().n_unique().over("file") > 1
        namesakes = pairs.filter(_by="patient").join(self.elsewhere, on="id_tag", suffix="_there")
        namesakes = namesakes.filter(pl.col("patient_tag") != pl.col("patient_tag_there"))
        two_people = pl.col("patient_tag").drop_nulls().n_unique().over("row", "id_tag") > 1
        doubt = (
            pl.when(two_people | pl.col("row").is_in(namesakes["row"].implode()))
            .then(pl.lit(TWO_PEOPLE))
            .when((by == "patient") & pl.col("date").is_not_null() & day.is_not_null().any().over("row"))
            .then(pl.lit("its date cannot be read. Write it as 2024-03-31"))
            .when((by == "patient") & several)
            .then(pl.lit("the patient has several studies. Name the study by its accession number or its date"))
            .when((by == "patient") & rows_of_patient)
            .then(pl.lit("the patient has rows for several studies, and the files do not say which. Name the files"))
            .when((by == "date") & several)
            .then(pl.lit("the patient has several studies on that day. Name the study by its accession number"))
            .when((by == "accession") & (pl.struct("patient_tag", day).n_unique().over("row") > 1) & several)
            .then(pl.lit("several studies have that accession number. Add the patient and the date"))
        )
        has_no_id = pl.col("is_stored") & pl.col("study_right").is_null()  # and keeps its pseudonym
        is_new_visit = (by == "patient") & is_rows_own & doubt.is_null() & ~has_no_id.any().over("row")
        return pairs.select(*LINKS, _by=pl.when(is_new_visit).then(pl.lit("date")).otherwise(by), _doubt=doubt)

    def others(self, links: pl.DataFrame) -> pl.DataFrame:
        """Each row with its patient's other files, unless the links show that the sheet has its own ids."""
        named = links.join(self.rows.drop_nulls("patient"), on="row", how="semi")
        agreeing = named.join(self.of_patient, on=list(LINKS), how="semi")
        pairs = self.of_patient.join(self.rows, on="row", how="semi").join(self.scans, on="file")
        pairs = pairs.filter(pl.col("patient_tag").n_unique().over("row") == 1, 2 * len(agreeing) > len(named))
        return pairs.join(links, on=list(LINKS), how="anti").select(list(LINKS))

    def _joined(self, links: pl.DataFrame) -> pl.DataFrame:
        """With each row's ids, and each file's. Where both have one, the file's ends in _right."""
        ids = self.rows.select("row", "patient", "study", "accession", "date", "_days", "_visit", "_study_as_accession")
        tags = self.scans.select("file", "patient", "study", "patient_tag", *VISIT_TAGS, "_folder_date", "is_stored")
        return links.join(ids, on="row").join(tags, on="file")

    def _by_study(self, rows: pl.DataFrame) -> pl.DataFrame:
        links, by_folder = self._link(rows, "study", ("study", "study_tag"))
        if by_folder:
            self._note_folders("study")
        # Where studies are numbered within each patient, the study alone does not say which is meant.
        shared = rows.filter(pl.col("patient").drop_nulls().n_unique().over("study") > 1)["row"].implode()
        tagged = self.scans.drop_nulls("patient_tag")["file"].implode()
        named = rows.drop_nulls("patient")["row"].implode()
        doubtful = pl.col("row").is_in(shared) | (pl.col("file").is_in(tagged) & pl.col("row").is_in(named) & by_folder)
        return pl.concat([links.filter(~doubtful), links.filter(doubtful).join(self.of_patient, list(LINKS), "semi")])

    def _by_accession(self, rows: pl.DataFrame) -> pl.DataFrame:
        links, by_folder = self._link(rows, "accession", ("accession_tag",))
        if by_folder:
            self._note_folders("accession number")
        as_study = rows.join(links, on="row", how="anti").select("row", accession_tag="_study_as_accession")
        links = pl.concat([links, as_study.join(self.scans, on="accession_tag").select(list(LINKS))])
        pairs = self._on_its_day(self._joined(links)).join(
            self.of_patient.with_columns(_same=True), on=list(LINKS), how="left"
        )
        # A sheet may give patients other ids than the files do. If it gives theirs, a row must agree with itself.
        same, on_day = pl.col("_same").fill_null(False), pl.col("_on_day")
        strange = pl.col("patient").is_not_null() & pl.col("patient_tag").is_not_null() & ~same
        strange &= pl.lit(len(self.of_patient) > 0 and not self._patient_by_folder)
        if torn := pairs.filter(strange.all().over("row"))["row"].unique().sort().to_list():
            message = (
                f"{self.name}, {rows_in_words(torn)}: that accession number is another patient's. Correct the row."
            )
            self.problems.append(Problem(kind="ambiguous row", message=message, rows=torn))
            self.rows = self.rows.filter(~pl.col("row").is_in(torn))
        pairs = pairs.filter(~strange & (same | ~same.any().over("row")))
        return pairs.filter(on_day | ~on_day.any().over("row")).select(list(LINKS))

    def _by_date(self, rows: pl.DataFrame) -> pl.DataFrame:
        pairs = self._joined(self.of_patient.join(rows.drop_nulls("date"), on="row", how="semi"))
        is_dated = pl.coalesce("date_tag", "_folder_date").is_not_null()
        if len(unsettled := pairs.filter(is_dated & (pl.col("_days").list.len() > 1)).sort("row")):
            raise InputError(
                f"{self.name}, {rows_in_words(unsettled['row'])}: {unsettled['date'][0]} may be "
                f"{' or '.join(unsettled['_days'][0])}, and the column does not settle whether the day or the month "
                "comes first. Write the dates as 2024-03-31."
            )
        # Another accession number means another study of that day, unless the sheet's are of another system.
        are_the_files = self.rows["accession"].is_in(self.scans["accession_tag"].drop_nulls().implode()).any()
        is_other = (pl.col("accession") != pl.col("accession_tag")).fill_null(False) & are_the_files
        return self._on_its_day(pairs).filter(pl.col("_on_day") & ~is_other).select(list(LINKS))

    def _by_patient(self, rows: pl.DataFrame) -> pl.DataFrame:
        pairs = self._joined(self.of_patient.join(rows.filter(pl.col("study").is_null()), on="row", how="semi"))
        day = pl.coalesce("date_tag", "_folder_date")
        other_day = (pl.col("_days").list.len() > 0).fill_null(False) & day.is_not_null()
        other_number = pl.col("accession").is_not_null() & pl.col("accession_tag").is_not_null()
        return pairs.filter(~(other_day | other_number).any().over("row")).select(list(LINKS))

    def _on_its_day(self, pairs: pl.DataFrame) -> pl.DataFrame:
        day = pl.when(pl.col("_days").list.len() == 1).then(pl.col("_days").list.first())
        days = pairs.select(pl.concat_str(pl.col("id_tag").fill_null("None"), day, separator=" ")).to_series()
        in_folder = pl.col("date_tag").is_null() & (pl.col("_folder_date") == day)
        on_day = (pl.col("date_tag") == aliased(days, "date", self.alias)) | in_folder
        return pairs.with_columns(_on_day=on_day.fill_null(False))

    def _link(self, rows: pl.DataFrame, key: str, columns: Sequence[str]) -> tuple[pl.DataFrame, bool]:
        """Pairs of `row` and `file` by those columns of the scans or failing them by a folder's name, and if so."""
        ids = pl.concat([self.scans.select("file", pl.col(column).alias(key)) for column in columns]).unique()
        links = rows.join(ids, on=key).select(list(LINKS))
        rest = rows.drop_nulls(key).join(links, on="row", how="anti")
        # A folder's name overrules a tag only if the sheet has ids of its own.
        are_tags = len(links) > 0 or rest[key].is_in(self.elsewhere["patient_tag"].drop_nulls().implode()).any()
        files = self.scans.filter(pl.col("opened") & (pl.col(columns[0]).is_null() | (not are_tags)))["file"]
        if rest.is_empty() or files.is_empty():
            return links, False
        places = [
            (file, depth, step, len(step) >= LONG_ID) for file in files for depth, step in enumerate(_loose_steps(file))
        ]
        folders = pl.DataFrame(places, ["file", "depth", key, "long"], orient="row")
        folders = folders.with_columns(aliased(folders[key], key, self.alias)).join(rest.select("row", key), on=key)
        if folders.is_empty():
            return links, False
        # One level of the tree holds the ids. At the others, a match such as a series folder named 1 is chance,
        # unless the id is long.
        levels = folders.group_by("depth").agg(pl.col(key).n_unique())
        depth = levels.sort(key, "depth", descending=[True, key != "patient"])["depth"][0]
        is_level = pl.col("depth") == depth
        folders = folders.filter(is_level | (pl.col("long") & ~is_level.any().over("file")))
        return pl.concat([links, folders.select(list(LINKS)).unique(maintain_order=True)]), True

    def _note_folders(self, what: str) -> None:
        self.problems.append(Problem(kind="note", message=f"{self.name}: each {what} was found by folder name."))


def _date_in(folder: str) -> str | None:
    """The deepest folder that is named for a day, year first."""
    days = (readings(step)[0] for step in reversed(_steps(folder)) if re.fullmatch(r"\d{4}([-_.]?\d\d){2}", step))
    return next((str(day) for day in days if day), None)
