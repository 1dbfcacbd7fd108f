"""Knowing a file again when it has moved or is read better, and telling apart two people with one patient id."""

from collections.abc import Callable, Sequence

import polars as pl

from cineloop.dataset.decode import namesake
from cineloop.dataset.exclusions import IS_EXCLUDED
from cineloop.dataset.plan import is_in
from cineloop.dataset.pseudonyms import Pseudonyms
from cineloop.sources.skipped import Reason
from cineloop.sources.stills import Preprocessing


def is_outdated() -> pl.Expr:
    return pl.col("preprocessing") < Preprocessing().version


def known_as(ids: pl.Expr, records: pl.DataFrame) -> pl.Expr:
    """The `image` of the record that has or has had each id, or null."""
    names = pl.concat([records.select(id=column, image="image") for column in ("latest_id", "image")])
    names = names.unique("id", keep="first")
    return ids.replace_strict(names["id"], names["image"], default=None, return_dtype=pl.String)


def with_stored_ids(
    jobs: pl.DataFrame, records: pl.DataFrame, patients: Callable[[pl.DataFrame], pl.Series]
) -> pl.DataFrame:
    """`image` becomes the id that the dataset knows the file by, if it does. The receipt's goes to `latest_id`.

    `patients` says whose each job is. It is asked only if files may have moved.
    """
    jobs = jobs.with_columns(latest_id="image")
    if records.is_empty():
        return jobs
    most = jobs.select(pl.col("former_ids").list.len().max()).item() or 0
    former = (pl.col("former_ids").list.get(n, null_on_oob=True) for n in range(most))
    by_id = pl.coalesce("export_of", *(known_as(ids, records) for ids in (pl.col("image"), *former)))
    jobs = jobs.with_columns(_known=pl.when(pl.coalesce("image", "export_of").is_not_null()).then(by_id))
    # Earlier preprocessing may have made garbage of a file, which no hash links to the picture in it.
    unclaimed = records.filter(is_outdated(), ~is_in(jobs["_known"], "image"))
    by_place = pl.when(pl.col("image").is_not_null()).then(known_as(pl.col("outdated_id"), unclaimed))
    jobs = jobs.with_columns(pl.col("_known").fill_null(by_place))
    # Of a DICOM file that was sent twice, one copy may be known and the other new.
    of_a_copy = pl.when(pl.col("image").is_not_null()).then(pl.max("_known").over("image"))
    jobs = jobs.with_columns(pl.col("_known").fill_null(of_a_copy))
    jobs = jobs.with_columns(image=pl.coalesce("_known", "image"))

    new = pl.col("_known").is_null() & pl.col("file_hash").is_not_null()
    gone = records.filter(~is_in(jobs["_known"], "image"))
    if gone.is_empty() or jobs.filter(new).is_empty():
        return jobs.drop("_known")
    moves = _moves(jobs.with_columns(given_patient=patients(jobs)).filter(new), gone)
    return jobs.update(moves, on="file").drop("_known")


def now_set_aside(jobs: pl.DataFrame, records: pl.DataFrame, set_aside: pl.DataFrame) -> pl.Series:
    """The images that earlier preprocessing made of files which are now set aside, other than as unreadable."""
    causes = set_aside.filter(pl.col("reason") != Reason.UNREADABLE.value)
    files = jobs.filter(pl.col("image").is_null(), pl.col("reason").is_not_null() | is_in(causes["stamp"], "stamp"))
    unclaimed = records.filter(is_outdated(), ~is_in(jobs["image"], "image"))
    return files.select(known_as(pl.col("outdated_id"), unclaimed)).to_series().drop_nulls().unique()


def with_first_copies(jobs: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """`first_copy` marks one file an image. Excluding a copy leaves the image, unless that is excluded already."""
    stays_away = is_in(earlier.filter(IS_EXCLUDED)["image"], "image") & pl.col("excluded").any().over("image")
    jobs = jobs.with_columns(pl.col("excluded") | stays_away)
    copies = jobs.select("file", "image", "excluded", unmasked=pl.col("mask").is_null()).drop_nulls("image")
    first = copies.sort("excluded", "unmasked", maintain_order=True).unique("image", keep="first")
    return jobs.with_columns(first_copy=is_in(first["file"], "file"))


def _moves(new: pl.DataFrame, gone: pl.DataFrame) -> pl.DataFrame:
    """`file` and `image` of new files that hold what an image did whose own file is not in this source.

    The same picture under two patients is no move: it stays two images, and shows as a duplicate or a leak.
    """
    keys = pl.concat_list("file_hash", "pixel_hash", "other_hashes")  # format 1 has only the still's hash
    new = new.select("file", "frames", "given_patient", key=keys).explode("key")
    gone = gone.select("image", "frames", "given_patient", key=pl.coalesce("file_hash", "pixel_hash"))
    nameless, moves = pl.col("given_patient").is_null(), pl.DataFrame(schema={"file": pl.String, "image": pl.String})
    for files, images, on in (
        (new, gone, ["given_patient"]),
        (new.filter(nameless), gone, []),
        (new, gone.filter(nameless), []),
    ):
        files, images = files.join(moves, on="file", how="anti"), images.join(moves, on="image", how="anti")
        moves = pl.concat([moves, _pairs(files.sort("file"), images.sort("image"), ["key", "frames", *on])])
    return moves


def _pairs(files: pl.DataFrame, images: pl.DataFrame, on: Sequence[str]) -> pl.DataFrame:
    """One to one, also among copies."""
    files, images = (table.with_columns(turn=pl.int_range(pl.len()).over(on)) for table in (files, images))
    pairs = files.join(images, on=[*on, "turn"]).select("file", "image").sort("file", "image")
    return pairs.unique("file", keep="first", maintain_order=True).unique("image", keep="first")


def with_namesakes(jobs: pl.DataFrame, records: pl.DataFrame, pseudonyms: Pseudonyms) -> pl.DataFrame:
    """A new `patient_tag` for each person whose id belongs to another issuer's patient.

    The issuer that the dataset met first keeps the plain pseudonym. A file that names no issuer is no conflict.
    """
    if not jobs["issuer_tag"].count():
        return jobs
    person = ["patient_tag", "issuer_tag"]
    of_study = pl.when(pl.col("study_tag").is_not_null()).then(pl.max("issuer_tag").over("patient_tag", "study_tag"))
    jobs = jobs.with_columns(pl.col("issuer_tag").fill_null(of_study))
    # By pixels, so that neither the order of the files nor the pseudonym key decides.
    met = jobs.sort(~is_in(records["image"], "image"), "pixel_hash").select(person).drop_nulls()
    first = pl.concat([records.select(person).drop_nulls(), met]).unique("patient_tag", keep="first")
    people = met.unique()
    people = people.with_columns(_own=pl.Series([namesake(pseudonyms, *it) for it in people.rows()], dtype=pl.String))
    known = people.filter(is_in(records["patient_tag"], "_own"))  # even if the first has since been forgotten
    others = pl.concat([people.join(first, on=person, how="anti"), known]).unique()
    jobs = jobs.join(others, on=person, how="left", maintain_order="left")
    return jobs.with_columns(patient_tag=pl.coalesce("_own", "patient_tag")).drop("_own")
