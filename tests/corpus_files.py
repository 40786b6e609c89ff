"""Writes sentence pairs in the formats that `prepare` reads, and reads them back through it."""

import csv
import io
import json
from html import escape

import openpyxl
from babel.messages.pofile import escape as quoted
from rich.progress import Progress

from fairseq_ext.corpus.holdout import hold_out
from fairseq_ext.corpus.options import PrepareOptions
from fairseq_ext.corpus.reading import read_raw
from fairseq_ext.text.languages import parse_pairs


def tsv(rows):
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def table(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def fields(rows):
    return [{"en": en, "es": es} for en, es in rows]


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"  # as when it is typed after an apostrophe
    book.save(content)
    return content.getvalue()


def catalogue(rows, language="es", more=""):
    entries = "".join(f"\nmsgid {quoted(a)}\nmsgstr {quoted(b)}\n" for a, b in rows)
    return f'msgid ""\nmsgstr "Language: {language}\\n"\n{entries}\n{more}'


def tmx(rows, tool="any", more=""):
    def variant(code, text):
        return f'<tuv xml:lang="{code}"><seg>{escape(text)}</seg></tuv>'

    units = "".join(f"<tu>{variant('en', a)}{variant('es', b)}</tu>\n" for a, b in rows)
    return f'<tmx version="1.4"><header creationtool="{tool}"/><body>{units}{more}</body></tmx>'


def _both(row):
    return f"<source>{escape(row[0])}</source><target>{escape(row[1])}</target>"


def xliff_1(rows, more="", languages='source-language="en-US" target-language="es"'):
    units = "".join(f"<trans-unit>{_both(row)}</trans-unit>\n" for row in rows)
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
        f"<file {languages}><body><group>{units}</group>{more}</body></file></xliff>"
    )


def xliff_2(rows, more=""):
    units = "".join(f"<unit><segment>{_both(row)}</segment></unit>\n" for row in rows)
    return (
        '<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" '
        f'trgLang="es"><file>{units}{more}</file></xliff>'
    )


def wmt_xml(sources, *references):
    def version(tag, attributes, texts):
        segments = (f'<seg id="{n}">{escape(t)}</seg>' for n, t in enumerate(texts) if t)
        return f"<{tag} {attributes}><p>{''.join(segments)}</p></{tag}>"

    named = zip("ABC", references, strict=False)
    versions = "".join(version("ref", f'lang="es" translator="{n}"', texts) for n, texts in named)
    return (
        f"<dataset><doc>{version('src', 'lang=' + repr('en'), sources)}{versions}</doc></dataset>"
    )


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def spooled(folder, files, pairs="en-es", raw="", carve=False, **options):
    """Return the spool of the last pair, after checking that it accounts for every record."""
    source, settings = write(folder / "raw", files) / raw, PrepareOptions(**options)
    _, spools = read_raw(
        source, folder / "scratch", parse_pairs(pairs), settings, Progress(disable=True)
    )
    if carve:
        hold_out(spools, settings.held_out, settings.seed)
    for spool in spools:
        assert spool.read_count == sum(spool.sizes.values()) + spool.dropped.total()
    return spools[-1]


def splits(spool):
    return {split: list(spool.read(split)) for split in spool.sizes}


def read(folder, files, pairs="en-es", raw="", **options):
    """Return the rows of each split of the last pair."""
    return splits(spooled(folder, files, pairs, raw, **options))
