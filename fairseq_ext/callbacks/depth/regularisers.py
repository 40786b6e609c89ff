"""The gates' part of the loss, and what the log says of it."""

from collections.abc import Sequence

from fairseq import metrics
from fairseq.models import BaseFairseqModel
from torch import Tensor

from fairseq_ext.callbacks.depth.flags import RegulariserConfig
from fairseq_ext.callbacks.meters import drop_meter
from fairseq_ext.methods.depth import losses, published
from fairseq_ext.methods.depth.gates import Gates
from fairseq_ext.methods.depth.priors import PRIORS
from fairseq_ext.methods.depth.routing import InputGates, Routing
from fairseq_ext.nn.gating import gates_of
from fairseq_ext.nn.rows import row_names

TERMS = ("gate_loss", "gate_kl", "gate_depth", "gate_share", "gate_entropy", "gate_ramp")
"""The log has these keys until the commit."""
LOG_KEYS = (*TERMS, "encoder_depth", "decoder_depth")


class RegularisesGates:
    """A criterion that may train a gated model inherits this, and adds `penalties` to its loss."""

    regularisers: RegulariserConfig

    def penalties(
        self, model: BaseFairseqModel, pairs: Sequence[str], tokens: Tensor
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        """Return each learning stack's ramp * (weighted KL, D, S and H), and the entries to log.

        Each of a sentence's `tokens` [sentences] pays the terms of the row of its pair, or
        under ``--gates-from input`` those of the sentence.
        """
        penalties = []
        log: dict[str, Tensor] = {}
        for stack, gates in gates_of(model).items():
            rows = gates.row_indices(row_names(pairs, model.args.gates_by))
            routing = gates.take_latest() if isinstance(gates, InputGates) else None
            log[f"{stack}_depth"] = (_depths(gates, rows, routing) * tokens).sum()
            if not gates.is_learning:
                continue
            if routing is not None:
                each = self._terms_by_sentence(gates, rows, routing)
            elif by_row := self._terms(gates):
                each = {name: term[rows] for name, term in by_row.items()}
            else:
                continue
            terms = {name: (term * tokens).sum() for name, term in each.items()}
            ramp, weights = self._weights(gates)
            weighted = [weights[name] * term for name, term in terms.items()]
            penalties.append(ramp * sum(weighted[1:], weighted[0]))
            if not isinstance(gates, published.PublishedGates):
                log["gate_ramp"] = ramp * tokens.sum()
            for name, term in {**terms, "gate_loss": penalties[-1]}.items():
                log[name] = log[name] + term.detach() if name in log else term.detach()
        return penalties, log

    def _weights(self, gates: Gates) -> tuple[float, dict[str, float]]:
        """Return the ramp that scales all terms at this update, and each term's own weight."""
        flags, now = self.regularisers, (gates.schedule, gates.update)
        if isinstance(gates, published.PublishedGates):  # its terms have ramps of their own
            first = flags.sparsity_weight * published.sparsity_ramp(*now)
            second = flags.share_weight * published.sharing_ramp(*now, flags.share_weight)
            return 1.0, {"gate_kl": first, "gate_depth": second, "gate_share": second}
        return gates.schedule.ramp(gates.update), {
            "gate_kl": flags.sparsity_weight,
            "gate_depth": flags.depth_weight,
            "gate_share": flags.share_weight,
            "gate_entropy": flags.entropy_weight,
        }

    def _published_terms(self, gates: published.PublishedGates) -> dict[str, Tensor]:
        if (samples := gates.take_samples()) is None:  # validation draws none
            return {}
        terms = {"gate_kl": published.sparsity(samples, self.regularisers.prior != "uniform")}
        if gates.depth:
            terms["gate_depth"] = published.depth_error(samples, gates.depth).expand(len(samples))
            terms["gate_share"] = published.sharing(samples).expand(len(samples))
        return terms

    def _terms(self, gates: Gates) -> dict[str, Tensor]:
        """Return each regulariser by name, as a tensor of shape [rows]."""
        if isinstance(gates, published.PublishedGates):
            return self._published_terms(gates)
        flags, logits = self.regularisers, gates.logits()
        share = losses.disagreement(logits).expand(len(logits))
        if gates.trained_depths:  # a ranking has no use for a prior, and always gives its depth
            return {"gate_share": share}
        prior = PRIORS[flags.prior](logits, flags.prior_a, flags.prior_b)
        no_target = logits.new_zeros(len(logits))
        return {
            "gate_kl": losses.kl_divergence(logits, prior),
            "gate_depth": losses.depth_error(logits, gates.depth) if gates.depth else no_target,
            "gate_share": share,
            "gate_entropy": losses.entropy(logits),
        }

    def _terms_by_sentence(self, gates: Gates, rows: Tensor, routing: Routing) -> dict[str, Tensor]:
        """Return each regulariser by name, as a tensor of shape [sentences]."""
        flags, (logits, reference, _) = self.regularisers, routing
        prior = PRIORS[flags.prior](reference.flatten(0, 1), flags.prior_a, flags.prior_b)
        error = logits.new_zeros(len(logits))
        if gates.depth:
            means = losses.expected_depth(reference).mean(1)
            error = losses.mean_depth_error(logits, means[rows], gates.depth)
        return {
            "gate_kl": losses.kl_divergence(logits, prior),
            "gate_depth": error,
            "gate_share": losses.disagreement(gates.logits()).expand(len(logits)),
            "gate_entropy": losses.entropy(logits),
        }


def _depths(gates: Gates, rows: Tensor, routing: Routing | None) -> Tensor:
    """Return the expected depth of each sentence of a batch."""
    if routing is not None:
        return routing.usage.sum(1)
    return (gates.mask() if gates.trained_depths else gates.usage()).sum(1).detach()[rows]


def forget_printed_terms() -> None:
    """fairseq keeps a meter for good, and would print an empty one as None in every line."""
    for meters in metrics.get_active_aggregators():
        for name in TERMS:
            if name in meters and not meters[name].count:
                drop_meter(meters, name)
