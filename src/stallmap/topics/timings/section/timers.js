// One timer at a time: its mean in each test, the distribution of its samples, and the samples.
stallmap.widget("timers", (target, { timers }) => {
  const { element, colour, duration } = stallmap;
  const several = new Set(timers.map((timer) => timer.config)).size > 1;
  const picker = element("select", { ariaLabel: "Timer" }, ...timers.map((timer, value) =>
    element("option", { value }, several ? `${timer.config}: ${timer.name}` : timer.name)));
  const [log, bars] = [false, true].map((checked) => element("input", { type: "checkbox", checked }));
  const panels = [0, 1, 2].map(() => element("div"));
  const summary = element("p", { className: "note" });
  const controls = element("div", { className: "controls" }, picker,
    element("label", {}, log, " Logarithmic"), element("label", {}, bars, " Error bars"));
  target.append(controls, element("div", { className: "timer-panels" }, ...panels), summary);
  const KINDS = [["ordinary", "samples", "compute"], ["outliers", "outliers", "outlier"]];
  const sum = (counts) => counts.reduce((a, b) => a + b, 0);

  function draw() {
    const timer = timers[picker.value];
    const histogram = log.checked ? timer.log : timer.linear;
    const { edges } = histogram;
    const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([size]) => edges.at(-1) >= 2 * size) ?? [1, "ns"];
    const scaled = (times) => times.map((ns) => (ns === null ? null : ns / scale));
    const axis = (text, more) => ({ title: { text }, automargin: true, ...more });
    const time = (text) => axis(`${text} (${unit})`, { type: log.checked ? "log" : "linear", exponentformat: "none" });
    const tips = (times) => ({ hovertext: times.map(duration), hoverinfo: "x+text" });
    const { test, mean, std } = timer.tests;
    const figures = [
      [
        KINDS.map(([kind, name, thing]) => ({
          type: "bar", name, marker: { color: colour(thing) }, hoverinfo: "y+text",
          x: scaled(edges.slice(0, -1)), y: histogram[kind], offset: 0,
          width: scaled(edges.slice(1).map((edge, bin) => edge - edges[bin])),
          hovertext: edges.slice(1).map((edge, bin) => `${duration(edges[bin])} to ${duration(edge)}`),
        })),
        { xaxis: time("Time"), yaxis: axis("Samples"), barmode: "stack" },
      ],
      [
        KINDS.map(([kind, name, thing]) => ({
          mode: "markers", name, x: timer[kind].x, y: scaled(timer[kind].y), ...tips(timer[kind].y),
          marker: { color: colour(thing), ...(kind === "outliers" ? { symbol: "x", size: 7 } : { size: 4 }) },
        })),
        { xaxis: axis("Sample"), yaxis: time("Time") },
      ],
      [
        [{
          mode: "lines+markers", name: "mean", x: test, y: scaled(mean), ...tips(mean),
          marker: { color: colour("compute") },
          error_y: { array: scaled(std), visible: bars.checked, thickness: 1, width: 2 },
        }],
        { xaxis: axis("Test", test.length < 8 ? { dtick: 1 } : {}), yaxis: time("Mean") },
      ],
    ];
    const drawn = timer.ordinary.x.length + timer.outliers.x.length;
    const number = (count) => count.toLocaleString("en");
    summary.textContent = `Outliers: ${number(sum(histogram.outliers))} of ${number(timer.examined)} samples`
      + (timer.examined < timer.count ? `, from evenly spaced tests; the timer has ${number(timer.count)}.` : ".")
      + (drawn < timer.examined ? ` ${number(drawn)} are drawn singly, the largest outliers among them.` : "");
    return Promise.all(figures.map(([data, layout], index) =>
      stallmap.plot(panels[index], { data, layout: { ...layout, height: 300, showlegend: true } })));
  }

  controls.addEventListener("change", draw);
  stallmap.onTheme(draw);
  return draw();
});
