"""Says before training what ``fairseq-ext export`` would refuse after it."""

import logging
from collections.abc import Iterator

from fairseq.models import BaseFairseqModel

from fairseq_ext.callbacks.base import Callback, register_callback
from fairseq_ext.models.base import stacks_of
from fairseq_ext.models.transformer import DeepTransformer
from fairseq_ext.surgery import obstacles

logger = logging.getLogger(__name__)


@register_callback("shipping")
class ShippingNotice(Callback):
    first_worker_only = True

    def is_on(self) -> bool:
        return self.training.blueprint.is_our_transformer

    def on_model(self, model: BaseFairseqModel) -> None:
        if isinstance(model, DeepTransformer) and (limits := list(self._limits(model))):
            logger.warning("exports of this model will be limited: %s", "; ".join(limits))

    def _limits(self, model: DeepTransformer) -> Iterator[str]:
        for name, stack in stacks_of(model).items():
            if stack.gates and stack.gates.by_sentence:
                yield f"the {name} cannot be pruned, since each sentence chooses its own layers"
            elif stack.gates and not stack.layers[0].vanishes_when_closed:
                yield (
                    f"the {name} cannot be pruned, since under --post-norm-gate branch "
                    "a closed layer still applies its norms"
                )
        description = self.training.description
        if model.decoder.adaptive_softmax and description and description.language_tokens:
            yield f"{obstacles.TOKENS_IN_ADAPTIVE_SOFTMAX}, so no pair can be exported alone"
        for method in obstacles.flags_beyond_stock(model):
            yield f"stock fairseq has no {method}, so exports will need this plugin"
        yield from obstacles.beyond_ctranslate2(model)
