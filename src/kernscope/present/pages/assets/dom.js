// Making elements. Words only ever become text nodes, so no name can become markup.

const page = JSON.parse(document.getElementById("document").textContent);
// The function that draws each type of block.
const draw = {};

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === null || value === false) continue;
    if (name === "style") Object.assign(node.style, value);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  return node;
}

// "div.a.b" is a div of the classes a and b.
function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  return fill(node, attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const textOf = (cell) => cell.text ?? cell;
const wholeOf = (cell) => page.names[cell.whole];
const paint = (colour) => `var(--${colour})`;
const percent = (share) => `${100 * share}%`;
const greatest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const heading = (title) => title && h("h3", {}, title);

function blocks(list) {
  return list.map((block) =>
    block.type ? draw[block.type](block) : h("p.remark", {}, textOf(block)),
  );
}

function legend(colours) {
  const keys = Object.entries(colours ?? {}).map(([name, colour]) =>
    h("span", {}, h("i", { style: { background: paint(colour) } }), name),
  );
  return keys.length > 0 && h("div.legend", {}, keys);
}

const tip = h("div.tip", { role: "tooltip", hidden: "" });

function showTip(event, words) {
  tip.hidden = !words;
  if (!words) return;
  const [first, ...rest] = (words.length > 500 ? `${words.slice(0, 500)}…` : words).split("\n");
  tip.replaceChildren(h("b", {}, first), ...rest.map((line) => h("div", {}, line)));
  const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(4, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${below ? event.clientY + 18 : event.clientY - tip.offsetHeight - 10}px`;
}

// Attributes that show some words, or those that a function gives, under the pointer.
function tipped(words) {
  return {
    onpointermove: (event) => showTip(event, typeof words === "function" ? words(event) : words),
    onpointerleave: (event) => showTip(event),
  };
}

// A name on one line. If it was shortened, a click unfolds the whole of it.
function name(cell) {
  const short = h("span.name", {}, textOf(cell));
  if (cell.whole === undefined) return fill(short, { title: textOf(cell) }, []);
  const summary = h("summary", { title: "Click for the whole of it" }, short);
  const unfold = () => details.children.length < 2 && details.append(h("pre", {}, wholeOf(cell)));
  const details = h("details", { ontoggle: unfold }, summary);
  return details;
}

// The kernel that was picked, on a plot, in a table or from a list.
let picked;

function pick(key, reveal) {
  picked = key;
  document.dispatchEvent(new CustomEvent("pick", { detail: { key, reveal } }));
  for (const node of document.querySelectorAll("[data-pick]")) {
    node.classList.toggle("picked", Number(node.dataset.pick) === key);
  }
}

// Attributes of what picks a kernel.
function picking(key, reveal) {
  if (key === undefined) return {};
  const onkeydown = (event) => event.key === "Enter" && pick(key, reveal);
  return { "data-pick": key, tabindex: 0, role: "button", onclick: () => pick(key, reveal), onkeydown };
}
