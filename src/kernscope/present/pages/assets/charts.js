// Charts with a row for each thing, the map of errors, and the flow of data.

function rowChart(title, rows, ...under) {
  const lines = rows.map(([label, track, words]) => [
    h("div.label", tipped(wholeOf(label) ?? textOf(label)), textOf(label)),
    track,
    h("div.words", {}, textOf(words)),
  ]);
  const grid = h(`div.rows.${rows.length > 24 ? "many" : ""}`, {}, lines);
  return h("figure", {}, heading(title), grid, under);
}

const marker = (kind, at, attributes = {}) => h(kind, { style: { left: percent(at) }, ...attributes });
const gridLines = (ticks, place) => ticks.map((tick) => marker("i.grid", place(tick)));

function axisRow(ticks, place, words) {
  const labels = ticks.map((tick) => h("span", { style: { left: percent(place(tick)) } }, words(tick)));
  return ["", h("div.axis", {}, labels), ""];
}

draw.Bars = ({ title, bars, legend: colours, full, paired }) => {
  const length = (values) => (paired ? greatest(values) : values.reduce((a, b) => a + b, 0));
  const most = Math.max(full ?? 0, greatest(bars.map(([, pieces]) => length(pieces.map((p) => p[0]))))) || 1;
  const piece = ([value, colour, words]) =>
    h("i", { style: { width: percent(value / most), background: paint(colour) }, ...tipped(words) });
  const kind = paired ? "paired" : full ? "limited" : "";
  const rows = bars.map(([label, pieces, words]) => [label, h(`div.bar.${kind}`, {}, pieces.map(piece)), words]);
  return rowChart(title, rows, legend(colours));
};

draw.Intervals = ({ title, rows, sides }) => {
  const ends = [1, ...rows.flatMap((row) => row.slice(1, 4))].filter((end) => end > 0);
  const margin = Math.max((greatest(ends) / least(ends)) ** 0.12, 1.02);
  const [low, high] = [least(ends) / margin, greatest(ends) * margin];
  const place = scale(low, high, true);
  const ticks = logTicks(low, high, 7);
  const lines = rows.map(([label, estimate, from, to, words, tone]) => {
    const whisker = from > 0 && to > 0 && { left: percent(place(from)), width: percent(place(to) - place(from)) };
    const marks = [whisker && h("i.whisker", { style: whisker }), marker("i.dot", place(estimate))];
    return [label, h(`div.track.${tone}`, {}, gridLines(ticks, place), marker("i.unity", place(1)), marks), words];
  });
  const halves = h(
    "div.axis.sides",
    {},
    h("span", { style: { right: percent(1 - place(1)) } }, `← ${sides[0]}`),
    h("span", { style: { left: percent(place(1)) } }, `${sides[1]} →`),
  );
  return rowChart(title, [...lines, axisRow(ticks, place, (tick) => `${figure(tick)}×`), ["", halves, ""]]);
};

draw.Histograms = ({ rows, low_us: low, high_us: high }) => {
  const place = scale(low, high, true);
  const ticks = logTicks(low, high, 7);
  const lines = rows.map(([label, counts, marks, words, colour]) => {
    const most = greatest(counts);
    // A lone sample in a tail stays visible.
    const bins = counts.map((count, at) => (count ? `M${at},1v${-Math.max(count / most, 0.05)}h.9V1z` : ""));
    const shape = svg(
      "svg",
      { viewBox: `0 0 ${counts.length} 1`, preserveAspectRatio: "none" },
      svg("path", { d: bins.join(""), fill: paint(colour) }),
    );
    const said = (event) => {
      const box = shape.getBoundingClientRect();
      const at = Math.floor((counts.length * (event.clientX - box.left)) / box.width);
      const [from, to] = [at, at + 1].map((edge) => low * (high / low) ** (edge / counts.length));
      return counts[at] > 0 && `${figure(counts[at])} from ${duration(from, to - from)} to ${duration(to, to - from)}`;
    };
    const lined = Object.entries(marks).map(([kind, us]) => marker(`i.mark.${kind}`, place(us)));
    return [label, h("div.track.tall", tipped(said), gridLines(ticks, place), shape, lined), words];
  });
  return rowChart("", [...lines, axisRow(ticks, place, (tick) => duration(tick, tick / 1e4))]);
};

const wrongness = (depth) => `color-mix(in srgb, ${paint("bad")} ${percent(depth)}, transparent)`;

draw.Map = ({ cells, down, across, down_name: downName, across_name: acrossName, worst }) => {
  const span = (edges, at) =>
    [...new Set([edges[at], edges[at + 1] - 1])].map((index) => index.toLocaleString("en-US")).join(" to ");
  const squares = cells.flatMap((line, y) =>
    [...line].map((mark, x) => {
      const tenths = mark === "#" ? 10 : Number(mark);
      const amount = { ".": "None", "#": "All", 0: "Under 10 %" }[mark] ?? `${tenths}0 to ${tenths + 1}0 %`;
      const rows = downName && `rows ${span(down, y)}, `;
      const isWorst = y === worst[0] && x === worst[1];
      const words = `${amount} wrong${isWorst ? ", and the worst is here" : ""}\n${rows}columns ${span(across, x)}`;
      const style = mark === "." ? {} : { background: wrongness(0.3 + 0.07 * tenths) };
      return h(`i.${isWorst ? "worst" : ""}`, { style, ...tipped(words) });
    }),
  );
  const style = {
    gridTemplateColumns: `repeat(${cells[0].length}, 1fr)`,
    height: `${Math.min(224, 28 * cells.length)}px`,
  };
  const key = h(
    "div.legend",
    {},
    h("span", {}, h("i", { style: { background: paint("faint") } }), "right"),
    h("span", {}, h("i", { style: { background: wrongness(0.3) } }), "a few wrong"),
    h("span", {}, h("i", { style: { background: paint("bad") } }), "all wrong"),
    h("span", {}, h("i.worst"), "the worst"),
  );
  const grid = [h("div.down", {}, downName && `${downName} →`), h("div.cells", { style }, squares)];
  return h("figure", {}, h("div.map", {}, h("div"), h("div.across", {}, `${acrossName} →`), grid), key);
};

draw.Flow = ({ title, stops }) => {
  const lines = (list) => list.map((line) => h("div", {}, line));
  const parts = stops.map(([place, facts, link, weight]) => {
    const style = weight === null ? {} : { height: `${2 + 24 * weight}px` };
    const pipe = h("div.pipe", {}, h(`i.${weight === null ? "unknown" : ""}`, { style }));
    return [
      link.length > 0 && h("div.link", {}, h("b", {}, link[0]), pipe, h("div", {}, lines(link.slice(1)))),
      h("div.stop", {}, h("b", {}, place), lines(facts)),
    ];
  });
  return h("figure", {}, heading(title), h("div.scroll", {}, h("div.flow", {}, parts)));
};
