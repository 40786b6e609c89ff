"""Registers the callbacks that come with the plugin. A new method of ours is one line here."""

import fairseq_ext.callbacks.awd_lstm.averaging
import fairseq_ext.callbacks.awd_lstm.carrying
import fairseq_ext.callbacks.compiling
import fairseq_ext.callbacks.depth.callback
import fairseq_ext.callbacks.depth.reference
import fairseq_ext.callbacks.depth.starting
import fairseq_ext.callbacks.divergence
import fairseq_ext.callbacks.freezing.callback
import fairseq_ext.callbacks.gradients.callback
import fairseq_ext.callbacks.history
import fairseq_ext.callbacks.lca.callback
import fairseq_ext.callbacks.muir.callback
import fairseq_ext.callbacks.pruning.callback
import fairseq_ext.callbacks.shipping  # noqa: F401
