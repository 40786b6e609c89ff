"""Puts models on a new pool."""

from collections.abc import Iterable, Mapping, Sequence

from torch import Tensor, nn
from torch.nn.utils import parametrize

from fairseq_ext.methods.generated import Generated
from fairseq_ext.methods.muir.blocks import find_sites
from fairseq_ext.methods.muir.compact import unpack
from fairseq_ext.methods.muir.pool import Pool
from fairseq_ext.methods.muir.settings import Plan, Sharing

Models = nn.Module | Sequence[nn.Module] | Mapping[str, nn.Module]


def reparameterise(
    models: Models,
    sharing: Sharing | None = None,
    plan: Plan | None = None,
    exclude: Iterable[nn.Module] = (),
) -> Pool:
    """Have a new pool generate the weights of `models`, which keep their other parameters.

    Biases, norms, embeddings, tied weights and whatever does not divide into blocks stay plain;
    name the output layers in `exclude`. Give the pool's parameters to the optimiser too.
    """
    sharing = sharing or Sharing()
    if isinstance(models, nn.Module):
        models = {"": models}
    elif not isinstance(models, Mapping):
        models = {str(index): model for index, model in enumerate(models)}
    sites, plain = find_sites(models, sharing.block, exclude)
    if not sites:
        raise ValueError("no weight divides into blocks of {} x {}".format(*sharing.block))
    pool = Pool(sites, plain, sharing, plan or Plan())
    pool.register_load_state_dict_pre_hook(_accept_compact_state)
    for index, site in enumerate(sites):
        generated = Generated(pool, index)
        parametrize.register_parametrization(site.module, site.attribute, generated, unsafe=True)
    return pool


def _accept_compact_state(pool: Pool, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    pool.forget()
    if f"{prefix}compact.alignment" in state:
        unpack(pool, state, prefix)
