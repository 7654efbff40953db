// Lanes of spans on a canvas, with a step and iteration picker. Times are nanoseconds from the
// start of the run.
stallmap.widget("timeline", (root, { kinds, ranks, clocks }) => {
  const { element, duration } = stallmap;
  const [ROW, LANE_GAP, RULER, LEAST_VIEW] = [16, 5, 24, 100];
  const KIND_NAMES = { comm: "communication", memory: "copies", sync: "synchronising" };

  // Layout: every rank's lanes, one under the other, on one time axis.
  const base = ranks.map((rank) => BigInt(rank.origin)).reduce((a, b) => (a < b ? a : b));
  const rows = [];
  const headings = [];
  let height = 2;
  let total = LEAST_VIEW;
  for (const rank of ranks) {
    rank.offset = Number(BigInt(rank.origin) - base);
    if (ranks.length > 1) {
      headings.push({ y: height, text: `Rank ${rank.rank ?? "unknown"}`, bold: true });
      height += ROW + LANE_GAP;
    }
    const first = rows.length;
    for (const lane of rank.lanes) {
      headings.push({ y: height, text: lane.name });
      for (let level = 0; level < lane.levels; level++, height += ROW) rows.push({ y: height, bars: [] });
      height += LANE_GAP;
    }
    const { bars } = rank;
    let start = rank.offset;
    bars.row.forEach((row, i) => {
      start += bars.gap[i];
      const end = start + bars.duration[i];
      total = Math.max(total, end);
      rows[first + row].bars.push({
        start, end, kind: kinds[bars.kind[i]], count: bars.count[i], busy: bars.busy[i],
        label: rank.labels[bars.label[i]],
      });
    });
  }

  /** For each key, the window that covers it on every rank. */
  function windows(field, wanted) {
    const found = new Map();
    for (const rank of ranks) {
      for (const entry of rank[field].filter(wanted)) {
        const [key, start, end] = entry.slice(-3);
        const [low, high] = found.get(key) ?? [Infinity, -Infinity];
        found.set(key, [Math.min(low, start + rank.offset), Math.max(high, end + rank.offset)]);
      }
    }
    return found;
  }
  const steps = windows("steps", () => true);
  for (const [, end] of steps.values()) total = Math.max(total, end);
  let iterations = new Map();
  let view = [0, total];
  let mark = null;
  let inks;

  const options = (all, keys) => [new Option(all, ""), ...[...keys].map((key) => new Option(key, key))];
  const stepPicker = element("select", { name: "step" }, ...options("all", steps.keys()));
  const iterationPicker = element("select", { name: "iteration", disabled: true }, ...options("all", []));
  const button = (text, label, onclick) =>
    element("button", { type: "button", className: "button", ariaLabel: label, onclick }, text);
  const readout = element("output");
  const ruler = element("canvas");
  const canvas = element("canvas", { role: "img", ariaLabel: "Timeline of spans" });
  const tip = element("div", { className: "tip", hidden: true });
  const present = kinds.filter((_, index) => ranks.some((rank) => rank.bars.kind.includes(index)));
  root.append(
    element("div", { className: "controls" },
      element("label", { hidden: !steps.size }, "Step ", stepPicker),
      element("label", { hidden: !ranks.some((rank) => rank.iterations.length) }, "Iteration ", iterationPicker),
      button("+", "Zoom in", () => zoom(0.5)),
      button("−", "Zoom out", () => zoom(2)),
      button("Fit", "Fit the selection", pick),
      readout),
    ruler,
    element("div", { className: "lanes" }, canvas),
    element("div", { className: "controls" }, ...present.map((kind) => element("span", {},
      element("span", { className: "swatch", style: `background: ${stallmap.colour(kind)}` }),
      KIND_NAMES[kind] ?? kind))),
    tip,
  );

  const gutter = () => Math.min(150, canvas.clientWidth * 0.28);
  const scale = () => (canvas.clientWidth - gutter()) / (view[1] - view[0]);
  const timeAt = (x) => view[0] + (x - gutter()) / scale();

  function prepare(target, cssHeight) {
    target.style.height = `${cssHeight}px`;
    target.width = target.clientWidth * devicePixelRatio;
    target.height = cssHeight * devicePixelRatio;
    const pen = target.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    return Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
  }

  const fitted = (text, width) => (text.length * 6 <= width ? text : `${text.slice(0, width / 6 - 1)}…`);

  function drawRuler(toX) {
    const pen = prepare(ruler, RULER);
    const rough = 90 / scale();
    const power = 10 ** Math.floor(Math.log10(rough));
    const tick = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
    const [size, unit] = [[1e10, "s"], [1e6, "ms"], [0, "µs"]].find(([from]) => view[1] >= from);
    const divisor = Math.max(1e3, Math.min(size, 1e9));
    const digits = Math.max(0, -Math.floor(Math.log10(tick / divisor) + 1e-9));
    pen.fillStyle = inks.muted;
    pen.fillText(`Time (${unit})`, 0, 12);
    for (let time = Math.ceil(view[0] / tick) * tick; time <= view[1]; time += tick) {
      pen.fillRect(toX(time), 4, 1, RULER - 6);
      const label = (time / divisor).toFixed(digits);
      // A figure that the edge cuts short would be a wrong one.
      if (toX(time) + 4 + pen.measureText(label).width <= ruler.clientWidth) pen.fillText(label, toX(time) + 4, 12);
    }
  }

  function drawRow(pen, { y, bars }, toX, left, right) {
    let painted = -1;
    for (const bar of bars) {
      if (bar.start > view[1]) break;
      if (bar.end < view[0]) continue;
      const [from, to] = [Math.max(left, toX(bar.start)), Math.min(right, toX(bar.end))];
      // Bars inside a pixel that is already painted would cost time and show nothing.
      if (to - from < 1 && to < painted) continue;
      painted = Math.max(painted, to, from + 0.6);
      pen.globalAlpha = bar.count > 1 ? 0.25 + 0.5 * Math.min(1, bar.busy / (bar.end - bar.start || 1)) : 1;
      pen.fillStyle = stallmap.colour(bar.kind);
      pen.fillRect(from, y, Math.max(0.6, to - from - (to - from > 3 ? 0.7 : 0)), ROW - 1);
      if (to - from > 36 && bar.label) {
        pen.fillStyle = "#10141a";
        pen.fillText(fitted(bar.label[0], to - from - 6), from + 3, y + ROW / 2, to - from - 6);
      }
    }
    pen.globalAlpha = 1;
  }

  function draw() {
    const [left, right, perNs] = [gutter(), canvas.clientWidth, scale()];
    if (!right) return;
    const toX = (time) => left + (time - view[0]) * perNs;
    ruler.style.width = `${right}px`;
    drawRuler(toX);
    const pen = prepare(canvas, height);
    const band = ([start, end]) => {
      const from = Math.max(left, toX(start));
      return [from, 0, Math.max(0, Math.min(right, toX(end)) - from), height];
    };
    pen.fillStyle = inks.line;
    for (const [start, end] of steps.values()) {
      if (start >= view[0] && (end - start) * perNs > 8) pen.fillRect(toX(start), 0, 1, height);
    }
    for (const row of rows) drawRow(pen, row, toX, left, right);
    if (mark && band(mark)[2]) {
      Object.assign(pen, { strokeStyle: inks.text, lineWidth: 1.5 }).setLineDash([5, 3]);
      pen.strokeRect(...band(mark));
    }
    for (const { y, text, bold } of headings) {
      pen.font = `${bold ? "bold " : ""}11px system-ui, sans-serif`;
      pen.fillStyle = bold ? inks.text : inks.muted;
      pen.fillText(fitted(text, left - 6), 0, y + ROW / 2);
    }
  }

  let queued = false;
  function show(start, end) {
    const length = Math.min(total, Math.max(LEAST_VIEW, end - start));
    const from = Math.max(0, Math.min(start, total - length));
    view = [from, from + length];
    readout.value = `${duration(length)} shown, from ${duration(from)}`;
    tip.hidden = true;
    if (!queued) requestAnimationFrame(() => { queued = false; draw(); });
    queued = true;
  }

  function zoom(factor, around = (view[0] + view[1]) / 2) {
    show(around - (around - view[0]) * factor, around + (view[1] - around) * factor);
  }

  function pick() {
    const chosen = (picker, from) => picker.value !== "" && from.get(Number(picker.value));
    show(...(chosen(iterationPicker, iterations) || chosen(stepPicker, steps) || [0, total]));
  }

  function describe({ offsetX, offsetY, clientX, clientY }) {
    const [time, slack] = [timeAt(offsetX), 2 / scale()];
    const bars = rows.find(({ y }) => offsetY >= y && offsetY < y + ROW)?.bars ?? [];
    const near = (margin) => bars.findLast(({ start, end }) => start - margin <= time && time <= end + margin);
    const bar = offsetX >= gutter() && (near(0) ?? near(slack));
    tip.hidden = !bar;
    if (!bar) return;
    const lines = bar.count > 1
      ? [`${bar.count.toLocaleString("en")} short spans, mostly ${bar.kind}`, `${duration(bar.busy)} in all`]
      : bar.label ?? [bar.kind];
    tip.textContent = [...lines, `${duration(bar.end - bar.start)} from ${duration(bar.start)}`].filter(Boolean).join("\n");
    const box = root.getBoundingClientRect();
    tip.style.left = `${Math.max(0, Math.min(clientX - box.left + 12, box.width - tip.offsetWidth))}px`;
    tip.style.top = `${clientY - box.top + 16}px`;
  }

  stepPicker.onchange = () => {
    iterations = windows("iterations", ([step]) => String(step) === stepPicker.value);
    iterationPicker.replaceChildren(...options("all", iterations.keys()));
    iterationPicker.disabled = !iterations.size;
    pick();
  };
  iterationPicker.onchange = pick;
  let dragFrom = null;
  canvas.onpointerdown = (event) => {
    dragFrom = timeAt(event.offsetX);
    canvas.setPointerCapture(event.pointerId);
    describe(event);
  };
  canvas.onpointerup = canvas.onpointercancel = () => { dragFrom = null; };
  canvas.onpointerleave = ({ pointerType }) => { tip.hidden ||= pointerType === "mouse"; };
  canvas.onpointermove = (event) => {
    if (dragFrom === null) return describe(event);
    const shift = dragFrom - timeAt(event.offsetX);
    show(view[0] + shift, view[1] + shift);
  };
  canvas.ondblclick = (event) => zoom(event.shiftKey ? 3 : 1 / 3, timeAt(event.offsetX));
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    zoom(Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 200))), timeAt(event.offsetX));
  }, { passive: false });
  root.addEventListener("stallmap-focus", ({ detail }) => {
    const [rank, ...times] = detail.split(":");
    mark = times.map((time) => Number(BigInt(time) - BigInt(clocks[rank]) - base));
    const margin = (mark[1] - mark[0]) / 2;
    show(mark[0] - margin, mark[1] + margin);
  });

  function retheme() {
    inks = Object.fromEntries(["text", "muted", "line"].map((name) => [name, stallmap.ink(name)]));
    show(...view);
  }
  stallmap.onTheme(retheme);
  retheme();
  draw();
  new ResizeObserver(() => show(...view)).observe(root);
});
