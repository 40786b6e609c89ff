"""Turns a Vega-Lite specification into SVG, also where the address space is limited.

vl-convert runs Vega in V8, which reserves 64 GB of addresses and aborts the process if it may not.
Under ``ulimit -v``, as clusters set it, the same Vega runs in QuickJS, which reserves nothing.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING

from fairseq_ext.errors import UserError

if TYPE_CHECKING:
    import quickjs

NEEDS_THE_EXTRA = "charts need their extra: pip install '.[charts]' in the checkout"


def to_svg(spec: Mapping[str, object]) -> str:
    import vl_convert

    if _address_space_is_limited():
        return _to_svg_in_quickjs(spec)
    return vl_convert.vegalite_to_svg(dict(spec), allowed_base_urls=[])


def _address_space_is_limited() -> bool:
    if sys.platform == "win32":
        return False
    import resource

    return resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY


def _to_svg_in_quickjs(spec: Mapping[str, object]) -> str:
    engine = _quickjs_with_vega()
    # JavaScript reads no NaN in JSON, and vl-convert makes it null too.
    engine.get("draw")(json.dumps(json.loads(json.dumps(spec), parse_constant=lambda _: None)))
    while engine.execute_pending_job():
        pass
    outcome = json.loads(engine.get("outcome").json())
    if "failure" in outcome:
        raise RuntimeError(f"Vega could not draw a chart: {outcome['failure']}")
    return outcome["svg"]


@cache
def _quickjs_with_vega() -> quickjs.Context:
    import vl_convert

    try:
        import quickjs
    except ImportError:
        raise UserError(NEEDS_THE_EXTRA) from None
    engine = quickjs.Context()
    engine.eval((files(__package__) / "vega.js").read_text(encoding="utf-8"))
    engine.eval('"use strict";' + vl_convert.javascript_bundle("globalThis.embed = vegaEmbed;"))
    return engine
