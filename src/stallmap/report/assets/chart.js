const keepFromPlotly = (event) => event.stopPropagation();

/** Breaks between words where that is near, and never inside an entity, which would show its code. */
function inTwoLines(label) {
  const letters = label.match(/&[^;]+;|[^&]/gsu) ?? [];
  if (letters.length <= 20 || label.includes("<br>")) return label;
  const after = letters.slice(0, 21).findLastIndex((letter, at) => /^[ _:.(#/]|^[a-z][A-Z]/.test(letter + letters[at + 1])) + 1;
  const at = after > 4 && letters.length - after <= 22 ? after : Math.ceil(letters.length / 2);
  return `${letters.slice(0, at).join("").trim()}<br>${letters.slice(at).join("").trim()}`;
}

/** From a blob and with this hint, a browser compiles a script without holding up the page. */
async function runInBackground(source) {
  const src = URL.createObjectURL(new Blob(["//# allFunctionsCalledOnLoad\n", source], { type: "text/javascript;charset=utf-8" }));
  const run = (properties, ...text) => document.body.append(stallmap.element("script", properties, ...text));
  // A notebook's own policy can forbid a blob.
  await new Promise((onload, onerror) => run({ src, onload, onerror })).catch(() => run({}, source));
  URL.revokeObjectURL(src);
}

/** Starts Plotly once, with the kinds of chart that figures.py writes. */
function startPlotly() {
  return startPlotly.done ??= runInBackground(document.getElementById("stallmap-plotly").textContent).then(async () => {
    const wanted = new Set(["bar", "heatmap"]);
    while (wanted.size && Plotly.unstarted?.length) {
      await new Promise((resume) => setTimeout(resume));
      const kind = Plotly.unstarted.shift()();
      if (wanted.delete(kind.name)) Plotly.register(kind);
    }
  });
}
if (document.getElementById("stallmap-plotly")) addEventListener("load", startPlotly);

async function drawChart(target, { data, layout }) {
  const { ink } = stallmap;
  await startPlotly();
  const [text, muted, line, card] = ["text", "muted", "line", "card"].map(ink);
  const narrow = target.clientWidth < 480;
  // A finger on a chart scrolls the page, and a tap shows a point's values.
  target.addEventListener("touchstart", keepFromPlotly, { capture: true, passive: true });
  const touch = matchMedia("(pointer: coarse)").matches;
  const axis = (own) => ({
    gridcolor: line, linecolor: line, zerolinecolor: line, fixedrange: touch, ...own,
    title: { ...own.title, standoff: 8, font: { size: 12 } },
  });
  const yaxis = axis(layout.yaxis);
  if (narrow && yaxis.ticktext) yaxis.ticktext = yaxis.ticktext.map(inTwoLines);
  const wrapped = yaxis.ticktext?.some((label) => label.includes("<br>"));
  const height = Math.max(layout.height, wrapped ? 120 + 27 * yaxis.ticktext.length : 0);
  for (const { error_x, error_y, type } of data) if (type === "bar") Object.assign(error_x ?? error_y ?? {}, { color: text });
  await Plotly.react(target, data, {
    ...layout,
    height,
    xaxis: axis(layout.xaxis),
    yaxis,
    dragmode: touch ? false : "zoom",
    font: { color: muted, family: "system-ui, sans-serif", size: narrow ? 9.5 : 12 },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 10, r: 12, t: 12, b: 10 },
    legend: { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", traceorder: "normal", itemsizing: "constant", maxheight: 240, font: { color: text } },
    hovermode: "closest",
    hoverlabel: { align: "left", bgcolor: card, bordercolor: line, font: { color: text } },
    modebar: { bgcolor: card, color: muted, activecolor: text },
  }, {
    responsive: true,
    displaylogo: false,
    displayModeBar: touch || innerWidth <= 600 ? false : "hover",
    modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
  });
  // A legend that wraps gets room of its own, and takes none from the plot.
  const legend = target.querySelector(".legend .bg")?.getBBox().height ?? 0;
  if (legend > 36) await Plotly.relayout(target, { height: height + legend - 28 });
}
