"""The toy languages in the layouts of the public corpora."""

import gzip
import io
import tarfile
import zipfile

from tests import toy

SIZES = {"train": 120, "valid": 4, "test": 5}


def sentences(raw, split, language):
    """A language that the toy corpus lacks borrows Spanish."""
    lines = toy.lines(raw / f"{split}.{language if language in toy.WORDS else 'es'}")
    return [f"{line} ." for line in lines[: SIZES[split]]]


def text(lines):
    return "".join(f"{line}\n" for line in lines).encode()


def tar(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def tatoeba(raw):
    content = io.BytesIO()
    rows = zip(*(sentences(raw, "train", side) for side in ("en", "es")), strict=True)
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("spa.txt", text(f"{a}\t{b}\tCC-BY" for a, b in rows))
    return {"spa-eng.zip": content.getvalue()}


def ted(raw):
    """Of the training rows, az lacks the first three."""
    languages, files = ("en", "az", "pt-br", "pt"), {}
    for split, name in (("train", "train"), ("valid", "dev"), ("test", "test")):
        columns = [sentences(raw, split, language) for language in languages]
        if split == "train":
            columns[1][:3] = "", "__NULL__", "a _ _ NULL _ _ b"
            columns[0][3] = '"' + columns[0][3]
        rows = ("\t".join(["talk", *row]) for row in zip(*columns, strict=True))
        files[f"all_talks_{name}.tsv"] = text(["\t".join(["talk_name", *languages]), *rows])
    return {"ted_talks.tar.gz": tar(files)}


def ted_pairs(raw):
    files = {
        f"datasets/{language}_to_en/{side}.{name}": text(sentences(raw, split, side))
        for language in ("az", "gl")
        for side in (language, "en")
        for split, name in (("train", "train"), ("valid", "dev"), ("test", "test"))
    }
    return {"qi18naacl-dataset.tar.gz": tar(files)}


def iwslt14(raw):
    files = {}
    for side, lopsided in (("de", "ja"), ("en", "yes it is so")):
        head = ["<url>x</url>", "<keywords>a</keywords>", "<talkid>1</talkid>"]
        kept = ["<title>A Title</title>", "<description>Text, here.</description>"]
        body = [lopsided, "", "long " * 176, *sentences(raw, "train", side)]
        files[f"de-en/train.tags.de-en.{side}"] = text([*head, *kept, *body])
        names = "TED.dev2010 TEDX.dev2012 TED.tst2010 TED.tst2011 TED.tst2012".split()
        for name, line in zip(names, sentences(raw, "test", side), strict=True):
            segment = f'<seg id="1"> {name[-4:]} It’s {line} </seg>'
            files[f"de-en/IWSLT14.{name}.de-en.{side}.xml"] = text(
                ["<doc>", *kept, segment, "</doc>"]
            )
    return {"de-en.tgz": tar(files)}


def iwslt15(raw):
    names = {"train": "train", "valid": "tst2012", "test": "tst2013"}
    return {
        f"{name}.{side}": text(sentences(raw, split, side))
        for split, name in names.items()
        for side in ("en", "vi")
    }


def multi30k(raw):
    names = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
    return {
        f"{name}.{side}.gz": gzip.compress(text(sentences(raw, split, side)))
        for split, name in names.items()
        for side in ("en", "de")
    }


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder
