"""A small English-Spanish corpus, for tests that save it in many forms."""

import json
from pathlib import Path

TRAIN = [(f"Cat {n} eats, slowly.", f"El gato {n} come, despacio.") for n in range(12)]
VALID = [(f"Dog {n} sleeps.", f"El perro {n} duerme.") for n in range(2)]
TEST = [(f"Bird {n} sings.", f"El ave {n} canta.") for n in range(3)]
ALL = {"train": TRAIN, "valid": VALID, "test": TEST}
EN, ES = zip(*TRAIN, strict=True)
SOURCES, FIRST = zip(*TEST, strict=True)
MODEL = {"subword_model": Path("any")}  # with one, a corpus needs no training text
UNFINISHED = """
#, fuzzy
msgid "Guessed."
msgstr "Adivinado."

msgid "Empty."
msgstr ""

#~ msgid "Old."
#~ msgstr "Viejo."
"""


def document(content):
    return {"train.en-es.json": json.dumps(content)}
