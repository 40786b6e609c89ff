"""A trained model that predicts the targets of a student's batches."""

from pathlib import Path

import torch
from torch import Tensor

from fairseq_ext.checkpoints.finding import find_checkpoint
from fairseq_ext.checkpoints.reading import Checkpoint
from fairseq_ext.checkpoints.trained import TrainedModel
from fairseq_ext.checkpoints.vocabulary import can_be_cut_to, cut_tables
from fairseq_ext.data.batch import Batch
from fairseq_ext.data.vocabulary import mark_languages
from fairseq_ext.errors import UserError
from fairseq_ext.formats.description import Description
from fairseq_ext.models.base import gates_by
from fairseq_ext.text.framing import places
from fairseq_ext.text.languages import Pair


class Teacher:
    """It is trimmed to the student's words, and may mark languages otherwise, or not at all."""

    def __init__(self, path: Path, pairs: list[Pair], student: Description, data: Path) -> None:
        self.trained = TrainedModel.from_checkpoint(Checkpoint(find_checkpoint(path)), data)
        own = self.trained.description
        if (own.framing and places(own.framing)) != (student.framing and places(student.framing)):
            raise UserError(
                f"the teacher {path} and the student mark languages in different ways: a converted "
                "model can teach, and be taught by, only the models that are fine-tuned from it"
            )
        if (own.source_words, own.target_words) != (student.source_words, student.target_words):
            if not can_be_cut_to(own, student):
                raise UserError(
                    f"the teacher {path} has another vocabulary: train it on this data-bin, or "
                    f"make the data-bin with fairseq-ext prepare --subword-model {path}"
                )
            cut_tables(self.trained, student)
        try:
            for pair in pairs:
                own.find_pairs(*pair, gates_by(self.trained.model))
        except UserError as error:
            raise UserError(f"the teacher {path}: {error}") from None

    @torch.no_grad()
    def predict(self, sample: Batch, rows: list[int], dtype: torch.dtype) -> Tensor:
        """Return log-probabilities for these `rows` of the batch, as [rows, T, words]."""
        task, own, given = self.trained.task, self.trained.description, sample["net_input"]
        model = self.trained.model.to(given["src_tokens"].device, dtype)
        names = [sample["pairs"][row] for row in rows]
        pairs = list(map(Pair.parse, names))
        inputs = {"src_lengths": given["src_lengths"][rows]}
        for key, side, tokens in (
            ("src_tokens", "encoder", given["src_tokens"][rows]),
            ("prev_output_tokens", "decoder", given["prev_output_tokens"][rows]),
        ):
            inputs[key] = tokens if own.framing else mark_languages(tokens, own, side, pairs)
        output = model(**inputs, **({"pairs": names} if task.model_reads_pairs else {}))
        return model.get_normalized_probs(output, log_probs=True)[..., : len(own.target_words)]
