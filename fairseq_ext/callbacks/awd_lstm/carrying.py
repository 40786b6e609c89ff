"""Lets a run that is resumed in mid-epoch go on from the state that its streams had."""

from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.formats.description import STREAM_LM


@register_callback("carried_state")
class CarriedState(Callback):
    """Only the first worker saves, so the streams of any other resume from rest."""

    first_worker_only = True

    def is_on(self) -> bool:
        return self.training.settings.task == STREAM_LM and self.training.settings.is_first_worker

    def on_model(self, model: BaseFairseqModel) -> None:
        self.carried = model.decoder.carried

    def load_state_dict(self, state: dict[str, list[tuple[Tensor, Tensor]]]) -> None:
        self.carried.update(state)

    def state_dict(self) -> dict[str, list[tuple[Tensor, Tensor]]]:
        return {"train": self.carried.get("train", [])}
