// The page's frame, and the blocks that hold words or other blocks.

draw.Note = ({ title, lines = [], tone = "quiet" }) =>
  h(`div.note.${tone}`, {}, h("b", {}, title), lines.map((line) => h("div", {}, line)));

draw.Facts = ({ pairs }) =>
  h("dl", {}, pairs.map(([what, value]) => [h("dt", {}, what), h("dd", {}, value.whole === undefined ? textOf(value) : name(value))]));

draw.Columns = ({ columns }) =>
  h(`div.${columns.length > 2 ? "masonry" : "columns"}`, {}, columns.map((column) => h("div.stack", {}, blocks(column))));

// A tab's blocks are made when it is chosen.
draw.Tabs = ({ tabs, title }) => {
  const panel = h("div.stack");
  const picks = tabs[0].pick !== undefined;
  const choose = (at) => (picks ? pick(tabs[at].pick, false) : open(at));
  const isList = picks || tabs.length > 6 || tabs.reduce((sum, tab) => sum + textOf(tab.label).length, 0) > 110;
  const options = tabs.map(({ label }, at) =>
    isList ? h("option", { value: at }, textOf(label)) : h("button", { role: "tab", onclick: () => choose(at) }, textOf(label)),
  );
  const control = isList
    ? h("select", { "aria-label": title ?? "Show", onchange: (event) => choose(Number(event.target.value)) }, options)
    : h("div.segments", { role: "tablist" }, options);
  function open(at) {
    if (isList) control.value = at;
    else options.forEach((option, place) => option.setAttribute("aria-selected", place === at));
    panel.replaceChildren(...blocks(tabs[at].blocks));
  }
  const made = h("div.tabs.stack", {}, h("div.chooser", {}, title && h("span", {}, title), control), panel);
  if (picks) {
    queueMicrotask(() => pick(tabs[0].pick, false));
    document.addEventListener("pick", ({ detail }) => {
      const at = tabs.findIndex((tab) => tab.pick === detail.key);
      if (at >= 0) open(at);
      if (at >= 0 && detail.reveal) made.closest("section").scrollIntoView({ behavior: "smooth" });
    });
  } else open(0);
  return made;
};

function bar() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const root = document.documentElement;
  const changed = () => dispatchEvent(new Event("theme"));
  function toggle() {
    root.style.colorScheme = (root.style.colorScheme ? root.style.colorScheme === "dark" : dark.matches) ? "light" : "dark";
    changed();
  }
  dark.addEventListener("change", changed);
  const isListed = location.protocol.startsWith("http") && /^\/run\/./.test(location.pathname);
  const links = page.sections.map(({ title }, at) => h("a", { href: `#s${at}` }, title));
  return h(
    "nav",
    {},
    h("div", {},
      h("b.brand", {}, "kernscope"),
      h("div.links", {}, isListed && h("a", { href: "/" }, "← All runs"), links.length > 1 && links),
      h("button.theme", { onclick: toggle, title: "Light or dark", "aria-label": "Light or dark" }, h("i")),
    ),
  );
}

function opening() {
  const [first = "", ...others] = page.conclusion;
  const tiles = page.tiles.map(([label, value, remark]) =>
    h("div", {}, h("span", {}, label), h("b", {}, textOf(value)), h("span", { title: remark }, remark)),
  );
  const outcome = page.passed !== null && h(`span.badge.${page.passed ? "good" : "bad"}`, {}, page.passed ? "passed" : "has failures");
  const count = page.warnings.length;
  const warnings = h(
    "details.note.warn",
    { open: count <= 8 && "" },
    h("summary", {}, h("b", {}, count > 1 ? `${count} warnings` : "Warning")),
    h("ul", {}, page.warnings.map((words) => h("li", {}, words))),
  );
  return h(
    "header.stack",
    {},
    h("div", {},
      h("div.kind", {}, h("b", {}, page.kind), h("span.name", { title: page.title }, page.title), outcome),
      h(`h1.${first.length > 110 ? "long" : ""}`, {}, first),
      others.length > 0 && h("ul", {}, others.map((words) => h("li", {}, words))),
    ),
    tiles.length > 0 && h("div.tiles", {}, tiles),
    count > 0 && warnings,
  );
}

const sections = page.sections.map(({ title, blocks: own }, at) =>
  h("section.stack", { id: `s${at}` }, h("h2", {}, title), blocks(own)),
);
const maker = document.querySelector("meta[name=generator]").content;
document.body.append(bar(), h("main", {}, opening(), sections, h("footer", {}, `Made by ${maker}`)), tip);
addEventListener("scroll", (event) => showTip(event), true);
