"""Reads a table of any layout into blocks: the values of some tags, with the times and parts that they share."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from koopline_edge.arrays import Bools, Floats, Ints, Times
from koopline_edge.errors import UserError
from koopline_edge.events import BAD, Labels
from koopline_trainer.history.cells import STATUS, cell_kind, stripped
from koopline_trainer.history.layouts import Layout
from koopline_trainer.history.numbers import label_texts, read_labels
from koopline_trainer.history.statuses import DERIVED, good_codes
from koopline_trainer.history.tables import Table
from koopline_trainer.history.timelines import PART, TAG, TIME, Timeline

_VALUE = " value"


@dataclass(frozen=True)
class Block:
    source: str
    # Rising, where the table has times. Else rows are in the file's order.
    time: Times | None
    part: pl.Series | None
    # By the line's name for the tag. NaN is a blank cell and BAD an unusable one. Text is in label codes.
    values: dict[str, Floats]
    # Whether the tag was logged by itself, so that its value stands until its next row.
    own_pace: bool = False

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def take(self, rows: Ints | Bools | slice) -> "Block":
        part = self.part
        if part is not None:
            part = part.gather(np.arange(len(part))[rows])
        time = None if self.time is None else self.time[rows]
        return replace(self, time=time, part=part, values={name: v[rows] for name, v in self.values.items()})

    def only(self, names: Collection[str]) -> "Block":
        return replace(self, values={name: values for name, values in self.values.items() if name in names})

    def in_time_order(self) -> "Block":
        if self.time is None or (self.time[1:] >= self.time[:-1]).all():
            return self
        return self.take(np.argsort(self.time, kind="stable"))

    def frame(self) -> pl.DataFrame:
        keys = {name: key for name, key in ((TIME, self.time), (PART, self.part)) if key is not None}
        return pl.DataFrame({**keys, **self.values}, nan_to_null=True)


def block_from(source: str, frame: pl.DataFrame, own_pace: bool) -> Block:
    time = frame[TIME].to_numpy() if TIME in frame.columns else None
    values = {cells.name: cells.to_numpy() for cells in frame if cells.name not in (TIME, PART)}
    return Block(source, time, frame.get_column(PART, default=None), values, own_pace)


@dataclass
class Reading:
    """What the tables of one history are read with, and what reading them turns up."""

    zone: str = "UTC"
    text_tags: Collection[str] = ()
    quality: Collection[str] = ()
    labels: Labels = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class Export:
    """A table with its layout."""

    def __init__(self, table: Table, layout: Layout) -> None:
        self.table = table
        self.layout = layout

    @cached_property
    def tags(self) -> dict[str, str | None]:
        """Each tag as the file names it, with an example of its values."""
        if self.layout.tag:
            return self._survey[0]
        columns = [name for group in self.layout.groups for name in group.columns]
        return {name: None for name in columns if name not in self.layout.statuses.values()}

    @cached_property
    def _survey(self) -> tuple[dict[str, str | None], dict[str, set[str]]]:
        """A first pass over the file, for a long table's tags and for the codes in each quality column."""
        tags: dict[str, str | None] = {}
        codes: dict[str, set[str]] = {column: set() for column in self.layout.statuses.values()}
        for chunk in self.table.chunks() if self.layout.tag or codes else ():
            for column, seen in codes.items():
                seen.update(label_texts(chunk[column].unique()).drop_nulls())
            if self.layout.tag:
                value = pl.col(self.layout.groups[0].columns[0])
                firsts, lasts = chunk.group_by(self.layout.tag, maintain_order=True).agg(value.last())
                for tag, example in zip(label_texts(firsts), stripped(lasts), strict=True):
                    if tag and cell_kind(tags.get(tag)) in ("blank", "status"):
                        tags[tag] = example
        return tags, codes

    def blocks(self, names: Mapping[str, str], reading: Reading) -> list[Block]:
        """`names` gives the name to use for each of the file's tags that is wanted."""
        return _BlockReader(self, names, reading, self._survey[1]).read()


class _BlockReader:
    def __init__(
        self, export: Export, names: Mapping[str, str], reading: Reading, codes: dict[str, set[str]]
    ) -> None:
        self._table, self._layout, self._examples = export.table, export.layout, export.tags
        self._names = names
        self._reading = reading
        groups = self._layout.groups
        wanted = groups[0].columns if self._layout.tag else names
        self._groups = [group for group in groups if any(column in wanted for column in group.columns)]
        self._amounts = {column: self._table.amount_reader(column) for column in wanted}
        self._good = {
            column: good_codes(
                f"{self._table.source}, column {status}", status, codes[status], self._table.settings.good
            )
            for column, status in self._layout.statuses.items()
            if column in wanted
        }
        self._counts: Counter[str] = Counter()

    def read(self) -> list[Block]:
        zone, notes = self._reading.zone, self._reading.notes
        timelines = [
            Timeline(self._table, group.time, zone, notes) if group.time else None for group in self._groups
        ]
        pieces: defaultdict[tuple[int, str], list[pl.DataFrame]] = defaultdict(list)
        for number, rows in self._rows(timelines):
            if self._layout.tag:
                for (name,), piece in rows.partition_by(TAG, as_dict=True, include_key=False).items():
                    pieces[number, name].append(piece.rename({_VALUE: name}))
            else:
                pieces[number, ""].append(rows)
        blocks = []
        own_pace = bool(self._layout.tag) or len(self._layout.groups) > 1
        for number, tag in list(pieces):
            block = block_from(self._table.source, pl.concat(pieces.pop((number, tag))), own_pace)
            timeline = timelines[number]
            if timeline and not timeline.forward:
                block = block.take(slice(None, None, -1))
            blocks.append(block.in_time_order())
        self._report(blocks)
        return [block for block in blocks if len(block)]

    def _rows(self, timelines: list[Timeline | None]) -> Iterator[tuple[int, pl.DataFrame]]:
        for chunk in self._table.chunks():
            for number, (group, timeline) in enumerate(zip(self._groups, timelines, strict=True)):
                cells, values = (
                    self._long(chunk) if self._layout.tag else (chunk, self._wide(chunk, group.columns))
                )
                if self._layout.part:
                    values = values.with_columns(label_texts(cells[self._layout.part]).alias(PART))
                yield number, timeline.timed(cells, values) if timeline else values
        for number, timeline in enumerate(timelines):
            yield from ((number, rows) for rows in (timeline.finish() if timeline else ()))

    def _wide(self, chunk: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
        values = {}
        for column in columns:
            if name := self._names.get(column):
                is_text, is_reading = name in self._reading.text_tags, name in self._reading.quality
                cells = chunk[column]
                read = (
                    read_labels(cells, self._reading.labels) if is_text else self._amounts[column].read(cells)
                )
                values[name] = self._with_status(read, chunk, column, is_reading)
        return pl.DataFrame(values)

    def _long(self, chunk: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The rows of the tags that are wanted, and their value and TAG, which is the name to use."""
        column = self._groups[0].columns[0]
        written = chunk[self._layout.tag or ""]
        distinct = written.drop_nulls().unique()
        kind = pl.Enum(list(dict.fromkeys(self._names.values())))
        names = pl.Series([self._names.get(tag) for tag in label_texts(distinct)], dtype=kind)
        tags = written.replace_strict(distinct, names, default=None)
        if tags.has_nulls():
            chunk, tags = chunk.filter(tags.is_not_null()), tags.drop_nulls()
        is_text, is_reading = (
            tags.is_in([name for name in self._names.values() if name in some])
            for some in (self._reading.text_tags, self._reading.quality)
        )
        values: Floats = np.empty(len(chunk))
        values[~is_text.to_numpy()] = self._amounts[column].read(chunk[column].filter(~is_text))
        values[is_text.to_numpy()] = read_labels(chunk[column].filter(is_text), self._reading.labels)
        # A row that names a tag and has no value says that the tag had none.
        values = self._with_status(
            np.where(np.isnan(values), BAD, values), chunk, column, is_reading.to_numpy()
        )
        return chunk, pl.DataFrame({TAG: tags, _VALUE: values})

    def _with_status(
        self, values: Floats, chunk: pl.DataFrame, column: str, is_reading: Bools | bool
    ) -> Floats:
        if column not in self._good:
            return values
        cells = chunk[self._layout.statuses[column]]
        distinct = cells.drop_nulls().unique()
        codes = label_texts(distinct)
        bad = distinct.filter(~codes.is_in(self._good[column]))
        derived = distinct.filter(codes.str.contains(DERIVED.pattern))
        unusable = _among(cells, bad) | (_among(cells, derived) & is_reading)
        self._counts["marked"] += int(unusable.sum())
        return np.where(unusable, BAD, values)

    def _report(self, blocks: list[Block]) -> None:
        source = self._table.source
        values = {name: found for block in blocks for name, found in block.values.items()}
        for tag, name in self._names.items():
            unread = self._amounts[tag].unread if not self._layout.tag else [self._examples[tag] or "-"]
            words = [text for text in unread if cell_kind(text) != "status" and not re.match(STATUS, text)]
            if self._layout.tag and words and cell_kind(words[0]) == "number":
                continue
            found = values.get(name, np.empty(0))
            if (
                words
                and name not in self._reading.text_tags
                and np.isinf(found).sum() > 9 * np.isfinite(found).sum()
            ):
                raise UserError(
                    f"{source}: {tag} holds text such as {words[0][:40]!r} where numbers are expected. If it is "
                    "a signal whose values are names, give it `categorical: true`. If not, export plain numbers."
                )
        texts = sum((reader.unread for reader in self._amounts.values()), Counter[str]())
        if texts:
            examples = ", ".join(repr(text[:40]) for text, _ in texts.most_common(3))
            self._reading.notes.append(
                f"{source}: {texts.total():,} cells such as {examples} count as missing."
            )
        if self._counts["marked"]:
            self._reading.notes.append(
                f"{source}: {self._counts['marked']:,} values are not marked good and count as missing."
            )


def _among(cells: pl.Series, some: pl.Series) -> Bools:
    return cells.is_in(some.implode()).fill_null(False).to_numpy()
