"""``--replace-unk``: an unknown output word becomes the source word that it attends to."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from fairseq.data import Dictionary
from torch import Tensor


class UnknownReplacer:
    """fairseq's own replacement sees the source only once its unknown words are lost."""

    def __init__(self, source: Dictionary, target: Dictionary, lexicon: Mapping[str, str]) -> None:
        self.source, self.target, self.lexicon = source, target, lexicon
        self._typed: dict[tuple[int, ...], list[list[str]]] = defaultdict(list)

    def remember(self, lines: Iterable[str]) -> None:
        """Note the tokens of each line, under the ids by which a batch will show it."""
        for tokens in map(str.split, lines):
            self._typed[tuple(map(self.source.index, tokens))].append(tokens)

    def replace(self, sources: Tensor, found: list[list[dict[str, Tensor]]]) -> None:
        """Change the hypotheses of a batch `sources` [B, S] in place."""
        for row, hypotheses in zip(sources, found, strict=True):
            places = (row != self.source.pad()).nonzero()[:-1, 0]  # the last is EOS
            typed = self._typed[tuple(row[places].tolist())].pop(0)
            for hypothesis in hypotheses if typed else ():
                attended = hypothesis["attention"][places].argmax(0).tolist()
                tokens = hypothesis["tokens"] = hypothesis["tokens"].clone()
                for place in (tokens == self.target.unk()).nonzero()[:, 0].tolist():
                    word = typed[attended[place]]
                    tokens[place] = self.target.add_symbol(self.lexicon.get(word, word))
