// A flame graph, with callers above. A click on a frame makes it fill the width.

const FRAME_HEIGHT = 20;
const NARROWEST_FRAME = 0.0015;
const FLAME_COLOURS = ["blue", "teal", "violet", "green", "yellow", "orange", "pink"];

function flameTree(rows) {
  const root = { name: "All", us: 0, depth: -1, inner: [] };
  const path = [root];
  for (const [depth, label, us] of rows) {
    path.length = depth + 1;
    const node = { name: label, us, depth, outer: path[depth], inner: [] };
    path[depth].inner.push(node);
    path.push(node);
    if (!depth) root.us += us;
  }
  return root;
}

// Functions of one file or namespace have one colour.
function frameColour(label) {
  const home = label.match(/\(([^():]+):\d+\)$|^([^(:]+)[(:]/);
  const key = home?.[1] ?? home?.[2] ?? label;
  return FLAME_COLOURS[[...key].reduce((sum, c) => (sum * 31 + c.charCodeAt(0)) % 9973, 0) % FLAME_COLOURS.length];
}

draw.FlameGraph = ({ rows }) => {
  const root = flameTree(rows);
  const area = h("div.frames");
  const found = h("span.remark");
  let [top, wanted] = [root, ""];
  const matches = (node) => node !== root && node.name.toLowerCase().includes(wanted);

  function frame(node, left, width, row, isAbove) {
    const style = { left: percent(left), width: percent(width), top: `${row * FRAME_HEIGHT}px` };
    const kind = isAbove ? "above" : !wanted ? "" : matches(node) ? "match" : "above";
    const words = `${node.name}\n${duration(node.us)}, ${share(node.us / root.us)} of all`;
    const onclick = () => ((top = node), update());
    const label = width > 0.02 && (node === root ? `All: ${duration(node.us)}` : node.name);
    const made = h(`div.${kind}`, { style, onclick, ...tipped(words) }, label);
    made.style.setProperty("--own", paint(node === root ? "slate" : frameColour(node.name)));
    return made;
  }

  function update() {
    const above = top === root ? [] : [...new Set([root, top.outer ?? root])];
    const frames = above.map((node, row) => frame(node, 0, 1, row, true));
    let deepest = 0;
    for (const waiting = [[top, 0, 1]]; waiting.length; ) {
      let [node, left, width] = waiting.pop();
      const row = node.depth - top.depth + above.length;
      deepest = Math.max(deepest, row);
      frames.push(frame(node, left, width, row, false));
      const whole = Math.max(node.us, node.inner.reduce((sum, inner) => sum + inner.us, 0));
      const narrow = [];
      for (const inner of node.inner) {
        const own = (width * inner.us) / whole;
        if (own < NARROWEST_FRAME) narrow.push(inner);
        else (waiting.push([inner, left, own]), (left += own));
      }
      const us = narrow.reduce((sum, inner) => sum + inner.us, 0);
      if ((width * us) / whole < NARROWEST_FRAME) continue;
      const rest = { ...node, name: `${figure(narrow.length)} narrow frames`, us, inner: narrow };
      frames.push(frame(rest, left, (width * us) / whole, row + 1, true));
      deepest = Math.max(deepest, row + 1);
    }
    area.replaceChildren(...frames);
    area.style.height = `${(deepest + 1) * FRAME_HEIGHT}px`;
    found.textContent = wanted ? `${share(matched() / root.us)} of the time matches` : "Click a frame to zoom in, or All to go back.";
  }

  function matched() {
    let us = 0;
    for (const waiting = [root]; waiting.length; ) {
      const node = waiting.pop();
      if (matches(node)) us += node.us;
      else waiting.push(...node.inner);
    }
    return us;
  }

  const oninput = (event) => ((wanted = event.target.value.trim().toLowerCase()), update());
  const box = h("input", { type: "search", placeholder: "Search", "aria-label": "Search frames", oninput });
  update();
  return h("figure.flame", {}, h("div.tools", {}, found, box), h("div.deep", {}, area));
};
