// The timeline's controls and state: what is in view, selected and found, and its address.
stallmap.widget("timeline", (root, data) => {
  const { element, duration } = stallmap;
  const LEAST_VIEW = 100;
  const KIND_NAMES = { comm: "communication", memory: "copies", sync: "synchronising" };
  const HINT = matchMedia("(pointer: coarse)").matches ? "Tap a bar for its details. Drag to pan, and pinch to zoom."
    : "Select a bar for its details. Drag to pan; pinch, double-click or scroll with Ctrl to zoom. "
      + "Keys: W and S zoom, A and D pan, arrows move, Enter follows a link, F fits, / searches.";
  const model = new TimelineModel(data);
  const anchor = root.closest("section").id;
  const state = { view: [0, model.total], callOf: (work) => model.follow(work, "call") };
  let [shown, steps, iterations] = [[], new Map(), new Map()];

  const button = (text, label, onclick) =>
    element("button", { type: "button", className: "button", ariaLabel: label, title: label, onclick }, text);
  const options = (keys) => [
    new Option("all", ""), element("option", { value: "several", hidden: true }, "several"),
    ...[...keys].map((key) => new Option(key, key)),
  ];
  const stepPicker = element("select", { name: "step" });
  const iterationPicker = element("select", { name: "iteration", disabled: true }, ...options([]));
  const boxes = new Map([...model.ranks].sort((a, b) => a.rank - b.rank).map((rank) =>
    [rank, element("input", { type: "checkbox", onchange: () => toggle(rank) })]));
  const rankPicker = element("details", { className: "ranks", hidden: boxes.size < 2 },
    element("summary", { className: "button" }),
    element("div", { className: "card" }, ...[...boxes].map(([rank, box]) =>
      element("label", {}, box, ` ${rank.title} `, element("span", { className: "muted" }, rank.role)))));
  const withHost = element("input", { type: "checkbox", checked: true, onchange: () => { setRanks(shown); remember(); } });
  const hasBoth = [true, false].every((host) => model.ranks.some(({ lanes }) => lanes.some((lane) => lane.host === host)));
  const query = element("input", { type: "search", placeholder: "Search names", ariaLabel: "Search the timeline" });
  const matches = element("span", { className: "matches", role: "status" });
  const stepper = element("span", { hidden: true },
    button("‹", "Previous match", () => nextMatch(-1)), " ", button("›", "Next match", () => nextMatch(1)), " ", matches);
  const readout = element("output");
  const ruler = element("canvas");
  const canvas = element("canvas", { tabIndex: 0, role: "application", ariaLabel: "Timeline of spans" });
  const scroller = element("div", { className: "lanes" }, element("div", {}, canvas));
  const legend = element("div", { className: "controls key" });
  const details = element("div", { className: "details", ariaLive: "polite" });
  const tip = element("div", { className: "tip", hidden: true });
  const painter = new TimelinePainter(state, ruler, canvas, scroller);
  root.append(
    element("div", { className: "controls" },
      element("label", { hidden: !model.ranks.some((rank) => rank.steps.length) }, "Step ", stepPicker),
      element("label", { hidden: !model.ranks.some((rank) => rank.iterations.length) }, "Iteration ", iterationPicker),
      rankPicker,
      element("label", { hidden: !hasBoth }, withHost, " Host lanes"),
      element("span", {}, button("+", "Zoom in", () => zoom(0.5)), " ", button("−", "Zoom out", () => zoom(2)),
        " ", button("Fit", "Fit the selection", fit)),
      query, stepper, readout),
    ruler, scroller, legend, details, tip,
  );

  let [queued, saving] = [false, null];
  function redraw() {
    if (!queued) requestAnimationFrame(() => { queued = false; painter.draw(steps); });
    queued = true;
  }

  function remember() {
    clearTimeout(saving);
    saving = setTimeout(() => {
      const { view, selected } = state;
      stallmap.address(anchor, {
        view: view.map(Math.round).join("_"),
        ranks: shown.map(({ rank }) => rank ?? "None").join("_"),
        ...(selected && { span: `${selected.row.rank.rank ?? "None"}_${selected.index}` }),
        ...(!withHost.checked && { host: "no" }),
        ...(query.value && { find: query.value }),
      });
    }, 200);
  }

  function setView(start, end) {
    const length = Math.min(model.total, Math.max(LEAST_VIEW, end - start));
    const from = Math.max(0, Math.min(start, model.total - length));
    state.view = [from, from + length];
    readout.value = `${duration(length)} shown, from ${duration(from)}`;
    tip.hidden = true;
    redraw();
  }

  function show(start, end) {
    setView(start, end);
    followView();
    remember();
  }

  function zoom(factor, around = (state.view[0] + state.view[1]) / 2) {
    show(...state.view.map((time) => around + (time - around) * factor));
  }

  const pan = (share) => show(...state.view.map((time) => time + share * (state.view[1] - state.view[0])));
  const showAround = (start, end, margin) => show(start - (end - start) * margin, end + (end - start) * margin);
  const picked = (picker, windows) => picker.value !== "" && windows.get(Number(picker.value));

  function listIterations() {
    iterations = model.windows(shown, "iterations", ([step]) => String(step) === stepPicker.value);
    iterationPicker.replaceChildren(...options(iterations.keys()));
    iterationPicker.disabled = !iterations.size;
  }

  /** The pickers name the step and iteration in the middle of the view, unless it is much wider. */
  function followView() {
    const [start, end] = state.view;
    const middle = (start + end) / 2;
    const within = (windows, whole) => {
      if (whole && start <= whole[0] && end >= whole[1]) return "";
      const offCentre = ([, [from, to]]) => Math.abs(from + to - 2 * middle);
      const near = [...windows].filter(([, [from, to]]) => from <= middle && middle <= to && end - start <= 2.5 * (to - from));
      return String(near.sort((a, b) => offCentre(a) - offCentre(b))[0]?.[0] ?? "several");
    };
    const step = within(steps, [0, model.total]);
    if (step !== stepPicker.value) {
      stepPicker.value = step;
      listIterations();
    }
    if (iterations.size) iterationPicker.value = within(iterations, picked(stepPicker, steps));
  }

  function showPicked() {
    setView(...(picked(iterationPicker, iterations) || picked(stepPicker, steps) || [0, model.total]));
    remember();
  }

  function fit() {
    if (state.selected) return showAround(state.selected.start, state.selected.end, 0.25);
    showPicked();
    followView();
  }

  function setRanks(ranks) {
    shown = [...new Set(ranks)].map((rank) => model.unpack(rank));
    for (const [rank, box] of boxes) box.checked = shown.includes(rank);
    rankPicker.firstChild.textContent = `${shown.length > 1 ? "Ranks" : "Rank"} ${shown.length > 6 ? `(${shown.length})` : shown.map(({ rank }) => rank).join(", ")}`;
    painter.arrange(shown, model.ranks.length > 1, withHost.checked || !hasBoth);
    steps = model.windows(shown, "steps");
    stepPicker.replaceChildren(...options(steps.keys()));
    listIterations();
    const things = new Set();
    for (const rank of shown) for (const bar of rank.all) things.add(bar.thing);
    legend.replaceChildren(...[...things].sort().map((thing) => element("span", {},
      element("span", { className: "swatch", style: `background: ${stallmap.colour(thing)}` }),
      Object.hasOwn(KIND_NAMES, thing) ? KIND_NAMES[thing] : thing)));
    followView();
    find();
  }

  function toggle(rank) {
    const others = shown.filter((other) => other !== rank);
    const adding = others.length === shown.length;
    setRanks(adding || !others.length ? [...others, rank] : others);
    if (adding) scroller.scrollTop = painter.extents.get(rank)[0];
    remember();
  }

  function select(bar) {
    Object.assign(state, { selected: bar, links: bar && model.links(bar) });
    details.replaceChildren(...(bar ? timelineDetails(model, bar, state.links, follow) : [element("p", { className: "note" }, HINT)]));
    redraw();
  }

  /** Selects a bar and brings it into view, together with the one that led to it. */
  function go(bar, from = bar) {
    withHost.checked ||= bar.row.lane.host;
    if (!painter.rows.includes(bar.row)) setRanks([...shown, bar.row.rank]);
    select(bar);
    const [start, end] = [Math.min(bar.start, from.start), Math.max(bar.end, from.end)];
    const length = state.view[1] - state.view[0];
    const outside = start < state.view[0] || end > state.view[1];
    if (from !== bar && (outside || end - start < length / 20)) showAround(start, end, 0.15);
    else if (end - start < length / 500) showAround(start, end, 10);
    else if (end < state.view[0] || start > state.view[1]) show((start + end - length) / 2, (start + end + length) / 2);
    const { y } = bar.row;
    if (y < scroller.scrollTop || y + TimelinePainter.ROW > scroller.scrollTop + painter.height) scroller.scrollTop = y - painter.height / 2;
    remember();
  }

  function follow(bar) {
    if (!bar) return;
    state.previous = state.selected;
    go(bar, state.selected);
    canvas.focus({ preventScroll: true });
  }

  function find() {
    state.found = model.search(query.value, shown);
    stepper.hidden = !state.found;
    const bars = state.found?.bars ?? [];
    const time = bars.reduce((sum, bar) => sum + bar.end - bar.start, 0);
    const least = shown.some((rank) => rank.merged) ? "at least " : "";
    matches.textContent = bars.length ? `${least}${bars.length.toLocaleString("en")} found, ${duration(time)} in all` : "none found";
    redraw();
  }

  function nextMatch(direction) {
    const bars = state.found?.bars ?? [];
    const at = bars.indexOf(state.selected);
    const next = at < 0 ? Math.max(0, bars.findIndex((bar) => bar.end >= state.view[0])) : at + direction;
    if (bars.length) go(bars.at(next % bars.length));
  }

  function along(direction) {
    const { selected } = state;
    if (!selected) return pan(0.15 * direction);
    const { bars } = selected.row;
    const next = direction > 0 ? bars.find(({ index }) => index > selected.index) : bars.findLast(({ index }) => index < selected.index);
    if (next) go(next);
  }

  function across(direction) {
    const { selected, view } = state;
    const [start, end] = selected ? [Math.max(selected.start, view[0]), Math.min(selected.end, view[1])] : view;
    const rows = direction > 0 ? painter.rows : [...painter.rows].reverse();
    for (const row of rows.slice(rows.indexOf(selected?.row) + 1)) {
      const bar = TimelineModel.barAt(row, (start + end) / 2, (view[1] - view[0]) / 2);
      if (bar) return go(bar);
    }
  }

  function hover(bar, event) {
    tip.hidden = !bar;
    if (!bar) return;
    const name = bar.count > 1 ? `${bar.count.toLocaleString("en")} short spans, mostly ${bar.kind}` : bar.label?.brief ?? bar.kind;
    tip.textContent = `${name}\n${duration(bar.end - bar.start)} from ${duration(bar.start)}`;
    const box = root.getBoundingClientRect();
    tip.style.left = `${Math.max(0, Math.min(event.clientX - box.left + 12, box.width - tip.offsetWidth))}px`;
    tip.style.top = `${event.clientY - box.top + 16}px`;
  }

  /** A finding's window, on the rank that it was seen on, above the other ranks that it names. */
  function focus({ detail }) {
    const [seenOn, start, end, named] = detail.split(":");
    const first = [seenOn, ...named.split(",").filter(Boolean)].map((rank) => model.rankOf(rank)).filter(Boolean);
    const ranks = [...new Set([...first, ...model.ranks.filter(({ role }) => role === "typical"), ...shown])];
    withHost.checked = true;
    setRanks(ranks.slice(0, Math.max(data.mostAtOnce, new Set(first).size + 1)));
    state.marked = { rank: first[0], window: [start, end].map((time) => model.timeOf(time, seenOn)) };
    scroller.scrollTop = 0;
    select(null);
    showAround(...state.marked.window, 0.5);
  }

  /** Takes up the position in the page's address, as far as it makes sense for this run. */
  function restore({ detail }) {
    const [view, ranks, span] = ["view", "ranks", "span"].map((key) => detail.get(key)?.split("_") ?? []);
    const known = ranks.map((rank) => model.rankOf(rank)).filter(Boolean);
    withHost.checked = !detail.has("host");
    query.value = detail.get("find") ?? "";
    setRanks(known.length ? known : shown);
    const bar = span.length === 2 && model.rankOf(span[0])?.all?.[Number(span[1])];
    if (bar) go(bar); else select(null);
    if (view.length === 2 && view.every((time) => Number.isFinite(Number(time)))) show(...view.map(Number));
  }

  timelineInput(canvas, painter, {
    show, zoom, pan, fit, hover, along, across,
    select: (bar) => { select(bar); remember(); },
    search: () => query.focus(),
    follow: () => {
      if (!state.selected) return;
      const { operator, call, launched, partners } = state.links;
      follow(operator ?? call ?? launched.find((work) => work === state.previous) ?? launched[0] ?? partners[0]);
    },
  });
  stepPicker.onchange = () => { listIterations(); showPicked(); };
  iterationPicker.onchange = showPicked;
  query.oninput = () => { find(); remember(); };
  query.onkeydown = ({ key, shiftKey }) => { if (key === "Enter") nextMatch(shiftKey ? -1 : 1); };
  scroller.onscroll = redraw;
  document.addEventListener("click", ({ target }) => { rankPicker.open &&= rankPicker.contains(target); });
  root.addEventListener("stallmap-focus", focus);
  root.addEventListener("stallmap-address", restore);

  function retheme() {
    painter.inks = Object.fromEntries(["text", "muted", "line"].map((name) => [name, stallmap.ink(name)]));
    redraw();
  }
  stallmap.onTheme(retheme);
  retheme();
  setRanks(data.first.map((rank) => model.rankOf(rank)));
  setView(...state.view);
  select(null);
  new ResizeObserver(redraw).observe(root);
});
