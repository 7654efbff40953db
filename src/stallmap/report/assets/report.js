// The page's behaviour: drawing charts and widgets as they scroll into view, links, and themes.
"use strict";

const stallmap = (() => {
  const { drawings, tables, colours } = JSON.parse(document.getElementById("stallmap-data").textContent);
  const widgets = {};
  const drawn = new Map();
  const liveTables = new Map();
  const themeListeners = [];

  /** A new element. Strings among the children become text, never markup. */
  function element(tag, properties = {}, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  /** The current value of one of the stylesheet's colours: text, muted, line, card or accent. */
  function ink(name) {
    const probe = document.body.appendChild(element("i", { style: `color: var(--${name})` }));
    const { color } = getComputedStyle(probe);
    probe.remove();
    return color;
  }

  const twoPlaces = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
  function duration(ns) {
    const [scale, unit] = [[1e10, "s"], [1e6, "ms"], [1e3, "µs"]].find(([from]) => Math.abs(ns) >= from) ?? [];
    return unit ? `${twoPlaces.format(ns / Math.min(scale, 1e9))} ${unit}` : `${Math.round(ns)} ns`;
  }

  /** At most `most` characters, with both ends kept. */
  function cut(text, most) {
    const head = Math.ceil((most - 1) / 2);
    return text.length <= most ? text : `${text.slice(0, head)}…${text.slice(text.length - (most - 1 - head))}`;
  }

  const plot = (target, figure) => drawChart(target, figure);

  function draw(target) {
    if (!drawn.has(target)) {
      const drawing = drawings[target.dataset.drawing];
      if (drawing.widget) {
        drawn.set(target, widgets[drawing.widget](target, drawing.data));
      } else {
        drawn.set(target, plot(target, drawing));
        themeListeners.push(() => plot(target, drawing));
      }
    }
    return drawn.get(target);
  }

  /** Unfolds and draws the whole page, as printing needs. */
  function drawAll() {
    document.querySelectorAll("details.more").forEach((fold) => { fold.open = true; });
    return Promise.all([...document.querySelectorAll(".drawing")].map(draw)).then(() => null);
  }

  /** Keeps a widget's position in the page's address, as `#anchor?key=value`. */
  function address(anchor, position) {
    // A notebook's frame has no address of its own.
    if (location.protocol !== "about:") history.replaceState(null, "", `#${anchor}?${new URLSearchParams(position)}`);
  }

  const tell = (place, name, detail) =>
    place.querySelector(".drawing")?.dispatchEvent(new CustomEvent(`stallmap-${name}`, { detail }));

  function reveal(anchor) {
    const place = document.getElementById(anchor);
    place?.closest("details")?.setAttribute("open", "");
    return place;
  }

  function followAddress() {
    const [anchor, position] = location.hash.slice(1).split("?");
    const place = reveal(anchor);
    if (place && position) tell(place, "address", new URLSearchParams(position));
    place?.scrollIntoView();
  }

  function followLink(event) {
    const link = event.target.closest("a[href^='#']");
    const place = link && reveal(link.getAttribute("href").slice(1));
    if (!place) return;
    if (link.dataset.focus) tell(place, "focus", link.dataset.focus);
    if (link.dataset.row) liveTables.get(place).point(Number(link.dataset.row));
    if (location.protocol === "about:") {
      event.preventDefault();
      place.scrollIntoView();
    }
  }

  function start() {
    // A chart holds up the page while it is drawn, so only those in view are, one at a time.
    const near = new Set();
    let queue = Promise.resolve();
    const observer = new IntersectionObserver((entries) => entries.forEach(({ target, isIntersecting }) => {
      if (!isIntersecting) return near.delete(target);
      near.add(target);
      queue = queue.then(() => new Promise((resume) => setTimeout(resume, 20)))
        .then(() => near.has(target) && draw(target)).catch(reportError);
    }));
    for (const figure of document.querySelectorAll("[data-table]")) {
      liveTables.set(figure, liveTable(figure, tables[figure.dataset.table]));
    }
    // A widget's height is unknown until it is drawn, and links must land where they point.
    document.querySelectorAll(".drawing").forEach((target) =>
      drawings[target.dataset.drawing].widget ? draw(target) : observer.observe(target));
    document.addEventListener("click", followLink);
    addEventListener("hashchange", followAddress);
    followAddress();
    const dark = matchMedia("(prefers-color-scheme: dark)");
    const retheme = () => themeListeners.forEach((listener) => listener());
    dark.addEventListener("change", retheme);
    document.getElementById("theme")?.addEventListener("click", () => {
      const root = document.documentElement.dataset;
      root.theme = (root.theme ?? (dark.matches ? "dark" : "light")) === "dark" ? "light" : "dark";
      retheme();
    });
    addEventListener("beforeprint", drawAll);
  }
  addEventListener("DOMContentLoaded", start);

  return {
    /** Register the function that draws a widget into its element. */
    widget: (name, drawer) => { widgets[name] = drawer; },
    /** The report's colour for a span kind, or for a thing in the widget's `colours`. */
    colour: (thing) => (Object.hasOwn(colours, thing) ? colours[thing] : colours.other),
    onTheme: (listener) => themeListeners.push(listener),
    element, ink, duration, cut, address, drawAll, plot,
  };
})();
