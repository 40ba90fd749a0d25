// Curves and points on two axes: rooflines, and throughput against latency.

function limits(values, logarithmic, [under, over]) {
  if (logarithmic) return [least(values) / under, greatest(values) * over];
  return [0, greatest(values) * 1.12 || 1];
}

function plotted({ x: xName, y: yName, curves, logarithmic }, room) {
  const width = Math.max(room, logarithmic ? 640 : 300);
  const height = logarithmic ? 440 : 320;
  const isCeiling = ({ form, points }) => form === "roof" && points[0].y === points[1].y;
  const box = { left: 76, right: width - (curves.some(isCeiling) ? 176 : 14), top: 12, bottom: height - 46 };
  const all = curves.flatMap((curve) => curve.points);
  const hasRoof = curves.some((curve) => curve.form === "roof");
  const xs = limits(all.map((point) => point.x), logarithmic, hasRoof ? [1, 1] : [4, 4]);
  const ys = limits(all.map((point) => point.y), logarithmic, [2, 2.5]);
  const [across, up] = [scale(...xs, logarithmic), scale(...ys, logarithmic)];
  const at = ({ x, y }) => [
    box.left + across(x) * (box.right - box.left),
    box.bottom - up(y) * (box.bottom - box.top),
  ];
  const ticks = logarithmic ? logTicks : linearTicks;
  const text = (x, y, words, attributes) => svg("text", { x, y, "text-anchor": "middle", ...attributes }, words);
  const parts = [
    ticks(...xs, Math.max(3, Math.floor(width / 100))).map((value) => {
      const [x] = at({ x: value, y: ys[1] });
      return [svg("path", { class: "grid", d: `M${x},${box.top}V${box.bottom}` }), text(x, box.bottom + 17, figure(value))];
    }),
    ticks(...ys, 7).map((value) => {
      const [, y] = at({ x: xs[1], y: value });
      const label = text(box.left - 8, y + 4, figure(value), { "text-anchor": "end" });
      return [svg("path", { class: "grid", d: `M${box.left},${y}H${box.right}` }), label];
    }),
    text((box.left + box.right) / 2, height - 6, xName, { class: "title" }),
    text(-(box.top + box.bottom) / 2, 12, yName, { class: "title", transform: "rotate(-90)" }),
  ];
  for (const { colour, points, form } of curves.filter((curve) => curve.form !== "dots")) {
    parts.push(svg("path", { class: `curve ${form}`, stroke: paint(colour), d: `M${points.map(at).join("L")}` }));
  }
  parts.push(roofLabels(curves, at, text), dots(curves, at, text));
  return svg("svg", { width, height, role: "group", "aria-label": `${yName} against ${xName}` }, parts);
}

// A slope's name lies along it. A ceiling's is beside its end, or lower if that is taken.
function roofLabels(curves, at, text) {
  const roofs = curves.filter((curve) => curve.form === "roof");
  let taken = -Infinity;
  return roofs
    .sort((a, b) => b.points[1].y - a.points[1].y)
    .map(({ name: words, colour, points }) => {
      const [[x0, y0], [x1, y1]] = points.map(at);
      const look = { class: "roof", style: { fill: paint(colour) } };
      if (y0 !== y1) {
        const turn = `translate(${(x0 + x1) / 2},${(y0 + y1) / 2}) rotate(${(Math.atan2(y1 - y0, x1 - x0) * 180) / Math.PI})`;
        return text(0, -14, words, { ...look, transform: turn });
      }
      taken = Math.max(y1 - 2, taken + 29);
      return words.split("\n").map((line, row) => text(x1 + 8, taken + 13 * row, line, { ...look, "text-anchor": "start" }));
    });
}

// The largest lie lowest, and are the first to get a label.
function dots(curves, at, text) {
  const all = curves.flatMap(({ form, colour, points }) =>
    form === "roof" ? [] : points.map((point) => ({ size: 0, ...point, colour, form })),
  );
  all.sort((a, b) => b.size - a.size);
  const labelled = [];
  const labels = [];
  const circles = all.map((point) => {
    const [cx, cy] = at(point);
    const r = 4.5 + 11 * Math.sqrt(point.size);
    if (point.label && labelled.every(([x, y]) => Math.hypot(x - cx, y - cy) > 20)) {
      labelled.push([cx, cy]);
      const side = point.form === "dots" ? 1 : -1; // away from the roofs, or from the curves
      const look = { class: "number", "text-anchor": side > 0 ? "start" : "end" };
      labels.push(text(cx + side * (r + 3), cy + 4 + side * (r + 3), point.label, look));
    }
    const chosen = point.pick !== undefined && point.pick === picked;
    const look = { cx, cy, r, fill: paint(point.colour), class: chosen && "picked", "aria-label": point.tip };
    return svg("circle", { ...look, ...tipped(point.tip), ...picking(point.pick, true) });
  });
  return [circles, labels];
}

draw.Plot = (plot) => {
  const area = h("div.plot");
  let drawn = 0;
  const fit = () => {
    if (area.clientWidth && area.clientWidth !== drawn) area.replaceChildren(plotted(plot, (drawn = area.clientWidth)));
  };
  queueMicrotask(fit);
  addEventListener("resize", fit);
  const named = plot.curves.filter((curve) => curve.form !== "roof");
  return h("figure", {}, area, legend(Object.fromEntries(named.map((c) => [c.name, c.colour]))));
};
