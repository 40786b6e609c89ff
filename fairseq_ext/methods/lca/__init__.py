"""Loss Change Allocation (Lan, Liu, Zhou and Yosinski, 2019): which weights lowered the loss.

When the weights move by delta, scalar i is allocated delta[i] times the mean of dL/dtheta[i]
along the straight path. The allocations sum to the change in L. Negative helped, positive hurt.
"""

from fairseq_ext.methods.lca.tracker import Probe, Tracker

__all__ = ["Probe", "Tracker"]
