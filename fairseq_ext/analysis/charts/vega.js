// Lets vegaEmbed, which vl-convert bundles, draw a chart as SVG in an engine that has no browser.

const ignore = () => {};
const fail = (...causes) => (outcome.failure = causes.join(" "));

// Vega logs an error in a chart, and goes on to draw an empty one.
globalThis.console = { log: ignore, info: ignore, warn: ignore, error: fail };
globalThis.structuredClone = (value) => value && JSON.parse(JSON.stringify(value));
// Only animation needs timers.
globalThis.setTimeout = globalThis.clearTimeout = ignore;
globalThis.setInterval = globalThis.clearInterval = ignore;

// There are no fonts here, so a character is 0.56 of the font's size wide, and an East Asian one 1.
const ruler = {
  measureText(text) {
    const size = parseFloat(this.font.match(/[\d.]+px/));
    return { width: [...text].reduce((sum, mark) => sum + size * (mark < "\u2e80" ? 0.56 : 1), 0) };
  },
};

// vegaEmbed wants an element of a page, though with these options it draws nothing into it.
const options = { mode: "vega-lite", renderer: "none", actions: false, defaultStyle: false, tooltip: false };
const element = {
  classList: { add: ignore, remove: ignore },
  style: { removeProperty: ignore },
  childNodes: [],
  appendChild: (child) => child,
  setAttribute: ignore,
  removeAttribute: ignore,
  getContext: () => ruler,
};
globalThis.document = { createElement: () => element };

globalThis.draw = (spec) => {
  globalThis.outcome = {};
  embed(element, JSON.parse(spec), options)
    .then(({ view }) => view.toSVG())
    .then((svg) => (outcome.svg = svg), fail);
};
