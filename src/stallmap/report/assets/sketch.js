// Draws a figure as plain SVG with tooltips, for notebooks, where each output would need its own
// copy of Plotly. It reads the parts of Plotly's format that figures.py writes.
async function drawChart(target, { data, layout }) {
  const { element, ink } = stallmap;
  const [muted, faint] = ["muted", "line"].map(ink);
  const ENTITIES = { "<br>": "\n", "&lt;": "<", "&gt;": ">", "&amp;": "&", "&#37;": "%" };
  const plain = (text) => String(text ?? "").replace(/<br>|&(?:lt|gt|amp|#37);/g, (code) => ENTITIES[code]);
  const node = (tag, attributes, ...children) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    made.append(...children);
    return made;
  };
  const [width, height] = [target.clientWidth || 640, layout.height];
  const svg = node("svg", { class: "sketch", viewBox: `0 0 ${width} ${height}`, role: "img" });
  const add = (tag, attributes, tip) => svg.append(node(tag, attributes, tip ? node("title", {}, plain(tip)) : ""));
  const write = (text, attributes) => svg.append(node("text", { fill: muted, "text-anchor": "middle", ...attributes }, plain(text)));

  // Each point runs from `base` to `top` along its value, at a place across it.
  const bars = data.filter(({ type }) => type === "bar");
  const [across, along] = bars[0]?.orientation === "h" ? ["y", "x"] : ["x", "y"];
  const stackedBars = ["relative", "stack"].includes(layout.barmode);
  const piles = new Map();
  const series = data.filter(({ type }) => type !== "heatmap").map((trace) => ({
    trace,
    points: trace[across].flatMap((at, index) => {
      const value = trace[along][index];
      if (at === null || value === null) return [];
      const piled = trace.stackgroup || (trace.type === "bar" && stackedBars);
      const pile = trace.stackgroup ? index : `${at} ${value < 0}`;
      const base = piled ? piles.get(pile) ?? 0 : 0;
      if (piled) piles.set(pile, base + value);
      const { array = [], arrayminus = array } = trace[`error_${along}`] ?? {};
      const ends = [base + value - (arrayminus[index] ?? 0), base + value + (array[index] ?? 0)];
      return [{ at, base, top: base + value, ends, index }];
    }),
  }));
  const points = series.flatMap((one) => one.points);
  const places = [...new Set(points.map(({ at }) => at))].sort((a, b) => a - b);
  const pitch = places.length > 1 ? Math.min(...places.slice(1).map((at, index) => at - places[index])) : 1;
  const values = {
    [across]: bars.length ? [places[0] - pitch / 2, ...places, places.at(-1) + pitch / 2] : places,
    [along]: [...points.flatMap(({ ends }) => ends), ...(bars.length || data.some(({ fill }) => fill) ? [0] : [])],
  };

  function axis(name, from, to) {
    const { type, range, tickvals, ticktext } = layout[`${name}axis`];
    const warp = type === "log" ? Math.log10 : (value) => value;
    const known = values[name].map(warp).filter(Number.isFinite);
    const [least, most] = [known.reduce((a, b) => Math.min(a, b), Infinity), known.reduce((a, b) => Math.max(a, b), -Infinity)];
    const pad = (most - least) * 0.04 || 1;
    const [low, high] = range ?? [least === 0 ? 0 : least - pad, most + pad];
    const place = (value) => from + (to - from) * ((Number.isFinite(warp(value)) ? warp(value) : low) - low) / (high - low);
    const power = 10 ** Math.floor(Math.log10((high - low) / 5));
    const step = power * [1, 2, 5, 10].find((multiple) => multiple * power >= (high - low) / 6);
    const even = Array.from({ length: 8 }, (_, index) => (Math.ceil(low / step) + index) * step);
    const ticks = (tickvals ?? even.map((tick) => (type === "log" ? 10 ** tick : tick)))
      .map((value, index) => [place(value), ticktext?.[index] ?? Number(value.toPrecision(6)).toLocaleString("en", { maximumSignificantDigits: 6 })])
      .filter(([at]) => (at - from) * (at - to) <= 0.01);
    return Object.assign(place, { ticks });
  }
  const longest = Math.max(6, ...(layout.yaxis.ticktext ?? []).map((label) => plain(label).length));
  const [left, bottom] = [Math.min(width / 2, 26 + 6.2 * longest), height - 40];
  const [x, y] = [axis("x", left, width - 16), axis("y", bottom, 8)];
  const pixel = (at, value) => (across === "x" ? [x(at), y(value)] : [x(value), y(at)]);

  let free = 0;
  for (const [at, label] of x.ticks) {
    const half = 3.3 * plain(label).length;
    if (layout.xaxis.showgrid !== false) add("path", { d: `M${at},8V${bottom}`, stroke: faint });
    if (at - half < free) continue;
    write(label, { x: at, y: bottom + 14 });
    free = at + half + 6;
  }
  for (const [at, label] of y.ticks) {
    if (layout.yaxis.showgrid !== false) add("path", { d: `M${left},${at}H${width - 16}`, stroke: faint });
    write(label, { x: left - 5, y: at + 4, "text-anchor": "end" });
  }
  write(layout.xaxis.title?.text, { x: (left + width) / 2, y: height - 6 });
  write(layout.yaxis.title?.text, { transform: `translate(11 ${bottom / 2}) rotate(-90)` });

  const box = ([x0, y0], [x1, y1], fill, tip) => add("path", { d: `M${x0},${y0}H${x1}V${y1}H${x0}z`, fill }, tip);
  for (const { trace, points: own } of series) {
    const colour = trace.marker?.color ?? trace.line?.color;
    const tip = ({ index }) => trace.hovertext?.[index] ?? trace.text?.[index];
    const [slots, slot] = stackedBars ? [1, 0] : [bars.length, bars.indexOf(trace)];
    if (trace.mode?.includes("lines") && own.length) {
      const step = trace.line?.shape === "hv";
      // A missing point breaks the line.
      const d = own.map(({ at, top, index }, place) => (([a, b]) =>
        (own[place - 1]?.index !== index - 1 ? `M${a},${b}` : step ? `H${a}V${b}` : `L${a},${b}`))(pixel(at, top))).join("");
      add("path", { d, fill: "none", stroke: colour, "stroke-width": 2, "stroke-dasharray": trace.line?.dash ? "5 4" : "none" });
      if (trace.fill) add("path", { d: d + own.map(({ at, base }) => `V${y(base)}H${x(at)}`).reverse().join(""), fill: colour, opacity: 0.4 });
    }
    for (const point of own) {
      const { base, top, ends: [low, high], index } = point;
      const at = point.at + (trace.type === "bar" ? 0.8 * pitch * ((slot + 0.5) / slots - 0.5) : 0);
      const [cx, cy] = pixel(at, top);
      if (trace.type === "bar") box(pixel(at - 0.4 * pitch / slots, base), pixel(at + 0.4 * pitch / slots, top), colour, tip(point));
      else add("circle", { cx, cy, r: (trace.marker?.size?.[index] ?? 6) / 2, fill: colour, opacity: trace.mode.includes("markers") ? 0.85 : 0 }, tip(point));
      if (low < high) add("path", { d: `M${pixel(at, low)}L${pixel(at, high)}`, stroke: muted });
    }
  }
  const key = data.filter(({ showlegend }) => layout.showlegend && showlegend !== false).map(({ name, marker }) => [name, marker?.color]);
  for (const { z, zmin, zmax, hovertext, colorscale, colorbar } of data.filter(({ type }) => type === "heatmap")) {
    const known = z.flat().filter((value) => value !== null);
    const [low, high, [cold, warm, hot]] = [zmin ?? Math.min(...known), zmax ?? Math.max(...known), colorscale.map(([, colour]) => colour)];
    const shade = (heat) => (heat < 0.5 ? `color-mix(in srgb, ${warm} ${200 * heat}%, ${cold})` : `color-mix(in srgb, ${hot} ${200 * heat - 100}%, ${warm})`);
    z.forEach((row, j) => row.forEach((value, i) => value !== null
      && box([x(i - 0.49), y(j - 0.47)], [x(i + 0.49), y(j + 0.47)], shade((value - low) / (high - low || 1)), hovertext[j][i])));
    key.push([`${colorbar.title.text}: ${low.toPrecision(4)}`, cold], [high.toPrecision(4), hot]);
  }
  target.replaceChildren(element("div", { className: "controls" }, ...key.map(([name, colour]) =>
    element("span", {}, element("span", { style: `color: ${colour}` }, "■ "), plain(name)))), svg);
}
