// The overview of a timeline, on a canvas. Times are nanoseconds.

const LANE = { device: 30, host: 17, gap: 3, title: 24, axis: 24, labels: 190, narrowest: 1000 };

async function unpacked(packed) {
  const binary = atob(packed);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < binary.length; at++) bytes[at] = binary.charCodeAt(at);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const data = await new Response(stream).json();
  let y = 0;
  data.end = LANE.narrowest;
  for (const pane of data.panes) {
    pane.y = y;
    y += data.panes.length > 1 ? LANE.title : 0;
    for (const strip of pane.strips) {
      let time = 0;
      strip.start = strip.gap.map((gap) => (time += gap));
      strip.start.forEach((start, at) => (data.end = Math.max(data.end, start + strip.length[at])));
      strip.y = y += strip.title ? LANE.gap : 0;
      strip.height = strip.device ? LANE.device : LANE.host;
      y += strip.height + 1;
    }
  }
  data.height = y + LANE.gap;
  return data;
}

// A canvas cannot read a variable of the style sheet.
function resolvedColours(beside) {
  const probe = beside.appendChild(h("i"));
  const names = "blue violet teal green pink yellow orange grey slate ink muted line sunken".split(" ");
  const found = names.map((colour) => ((probe.style.color = paint(colour)), [colour, getComputedStyle(probe).color]));
  probe.remove();
  return Object.fromEntries(found);
}

function cleared(canvas, width, height) {
  const density = Math.min(devicePixelRatio, 30000 / height);
  Object.assign(canvas, { width: width * density, height: height * density });
  canvas.style.height = `${height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(density, density);
  pen.font = `11.5px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return pen;
}

function clippedText(pen, words, x, y, width) {
  pen.save();
  pen.beginPath();
  pen.rect(x, y - 10, width, 20);
  pen.clip();
  pen.fillText(words, x, y);
  pen.restore();
}

// Wide slices are boxes. The others add to their pixels, whose colour is that of the most time.
function drawStrip(pen, strip, labels, colours, { from, perPixel, width }) {
  const thin = new Map();
  for (let at = 0; at < strip.start.length; at++) {
    const start = (strip.start[at] - from) / perPixel;
    if (start > width) break;
    const length = strip.length[at] / perPixel;
    if (start + length < 0) continue;
    const [left, right] = [Math.max(start, 0), Math.min(start + length, width)];
    const [label, , colour] = labels[strip.label[at]];
    const isBundle = strip.events?.[at] > 1;
    const filled = isBundle ? Math.min(strip.busy[at] / strip.length[at], 1) : 1;
    if (length >= 3) {
      const height = Math.max(strip.height * filled, 1);
      pen.fillStyle = colours[colour];
      pen.globalAlpha = colour === "slate" ? 0.4 : 0.8;
      pen.fillRect(LANE.labels + left, strip.y + strip.height - height, Math.max(right - left - 0.6, 0.4), height);
      pen.globalAlpha = 1;
      pen.fillStyle = colours.ink;
      const words = isBundle ? `${strip.events[at]} events` : label;
      if (right - left > 36) clippedText(pen, words, LANE.labels + left + 4, strip.y + strip.height / 2 + 0.5, right - left - 8);
      continue;
    }
    const pixels = thin.get(colour) ?? thin.set(colour, new Float32Array(width + 1)).get(colour);
    for (let x = Math.floor(left); x < right; x++) pixels[x] += (Math.min(right, x + 1) - Math.max(left, x)) * filled;
  }
  for (let x = 0; x < width; x++) {
    let [busy, most, main] = [0, 0];
    for (const [colour, pixels] of thin) {
      busy += pixels[x];
      if (pixels[x] > most) [most, main] = [pixels[x], colour];
    }
    if (!main) continue;
    const height = Math.max(strip.height * Math.min(busy, 1), 1.5);
    pen.fillStyle = colours[main];
    pen.globalAlpha = main === "slate" ? 0.55 : 0.85;
    pen.fillRect(LANE.labels + x, strip.y + strip.height - height, 1, height);
  }
  pen.globalAlpha = 1;
}

function drawLanes(canvas, ruler, data, view) {
  const colours = resolvedColours(canvas.parentNode);
  const pen = cleared(canvas, LANE.labels + view.width, data.height);
  const top = cleared(ruler, LANE.labels + view.width, LANE.axis);
  for (const pane of data.panes) {
    pen.fillStyle = colours.ink;
    if (data.panes.length > 1) pen.fillText(pane.title, 0, pane.y + LANE.title - 8);
    for (const strip of pane.strips) {
      pen.fillStyle = colours.muted;
      clippedText(pen, strip.title, 0, strip.y + strip.height / 2, LANE.labels - 8);
      pen.fillStyle = colours.sunken;
      pen.fillRect(LANE.labels, strip.y, view.width, strip.height);
      drawStrip(pen, strip, data.labels, colours, view);
    }
  }
  const ticks = linearTicks(view.from, view.from + view.perPixel * view.width, Math.max(2, view.width / 110));
  for (const tick of ticks) {
    const x = LANE.labels + (tick - view.from) / view.perPixel;
    const words = duration(tick / 1e3, (ticks[1] - ticks[0] || 1) / 1e3);
    top.fillStyle = colours.muted;
    top.fillRect(x, 8, 1, LANE.axis - 8);
    if (x + 4 + top.measureText(words).width < LANE.labels + view.width) top.fillText(words, x + 4, 13);
  }
}

// The slice under a point, or one within two pixels of it.
function sliceAt(data, view, x, y) {
  const strip = data.panes.flatMap((pane) => pane.strips).find((s) => y >= s.y && y < s.y + s.height);
  if (!strip || x < 0) return "";
  const time = view.from + x * view.perPixel;
  let [found, nearest] = [-1, 2 * view.perPixel];
  for (let at = 0; at < strip.start.length && strip.start[at] <= time + nearest; at++) {
    const distance = Math.max(strip.start[at] - time, time - strip.start[at] - strip.length[at], 0);
    if (distance <= nearest) [found, nearest] = [at, distance];
  }
  if (found < 0) return "";
  const [label, sort] = data.labels[strip.label[found]];
  const when = `${duration(strip.length[found] / 1e3)} from ${duration(strip.start[found] / 1e3, view.perPixel / 1e3)}`;
  if (!(strip.events?.[found] > 1)) return `${label}\n${when}${sort === "host" ? "" : ` · ${sort}`}`;
  const busy = duration(strip.busy[found] / 1e3);
  return `${figure(strip.events[found])} short events, busy for ${busy}\n${when}\nThe longest: ${label}`;
}

draw.Lanes = ({ packed, legend: colours }) => {
  const canvas = h("canvas", { tabindex: 0, role: "img", "aria-label": "Timeline. + and - zoom, and the arrows move." });
  const ruler = h("canvas");
  const status = h("span.remark.window", {}, "Loading…");
  const buttons = h("span.buttons");
  const made = h("figure.lanes", {}, h("div.tools", {}, status, buttons), ruler, h("div.deep", {}, canvas), legend(colours));
  unpacked(packed).then((data) => {
    let [from, span, waiting, held] = [0, data.end, false, null];
    const view = () => {
      const width = Math.max(canvas.clientWidth - LANE.labels, 50);
      return { from, width, perPixel: span / width };
    };
    const xOf = (event) => event.clientX - canvas.getBoundingClientRect().left - LANE.labels;
    function redraw() {
      waiting = false;
      ruler.style.width = `${canvas.clientWidth}px`;
      drawLanes(canvas, ruler, data, view());
      status.textContent = `Showing ${duration(span / 1e3)} of ${duration(data.end / 1e3)}. Double-click, pinch or Ctrl + scroll to zoom; drag to move.`;
    }
    function move(start, length) {
      span = Math.max(LANE.narrowest, Math.min(length, data.end));
      from = Math.max(0, Math.min(start, data.end - span));
      if (!waiting) requestAnimationFrame(redraw);
      waiting = true;
    }
    function zoom(factor, at = 0.5) {
      const length = Math.max(LANE.narrowest, Math.min(span * factor, data.end));
      move(from + (span - length) * Math.max(at, 0), length);
    }
    const keys = {
      "+": () => zoom(0.5),
      "=": () => zoom(0.5),
      "-": () => zoom(2),
      ArrowLeft: () => move(from - span / 8, span),
      ArrowRight: () => move(from + span / 8, span),
    };
    fill(canvas, {
      ondblclick: (event) => zoom(event.shiftKey ? 4 : 0.25, xOf(event) / view().width),
      onkeydown: (event) => keys[event.key] && !event.ctrlKey && !event.metaKey && (event.preventDefault(), keys[event.key]()),
      onpointerdown: (event) => (canvas.setPointerCapture(event.pointerId), (held = [event.clientX, from])),
      onlostpointercapture: () => (held = null),
      onpointerleave: (event) => showTip(event),
      onpointermove(event) {
        if (held) move(held[1] - (event.clientX - held[0]) * view().perPixel, span);
        showTip(event, !held && sliceAt(data, view(), xOf(event), event.clientY - canvas.getBoundingClientRect().top));
      },
      onwheel(event) {
        const zooms = event.ctrlKey || event.metaKey;
        if (!zooms && Math.abs(event.deltaX) <= Math.abs(event.deltaY)) return;
        event.preventDefault();
        if (zooms) zoom(Math.exp(Math.max(-50, Math.min(event.deltaY, 50)) / 100), xOf(event) / view().width);
        else move(from + event.deltaX * view().perPixel, span);
      },
    }, []);
    buttons.append(
      h("button", { onclick: keys["+"] }, "Zoom in"),
      h("button", { onclick: keys["-"] }, "Zoom out"),
      h("button", { onclick: () => move(0, data.end) }, "All"),
    );
    for (const kind of ["resize", "theme", "beforeprint"]) addEventListener(kind, redraw);
    redraw();
  }, (error) => (status.textContent = `This browser cannot unpack the timeline: ${error.message}`));
  return made;
};
