"""The one Transformer, in plain torch. Start at `config` and `transformer`.

Shapes are written with B sentences, T positions, S positions of the source, a width of C, H heads
of width D, and V words. Tensors are batch first. Parameters have the names and the order of
fairseq's Transformer, so checkpoints pass both ways.
"""
