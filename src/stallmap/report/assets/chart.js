const keepFromPlotly = (event) => event.stopPropagation();

/** Breaks at a space where one is near, and never inside an entity, which would show its code. */
function inTwoLines(label) {
  const letters = label.match(/&[^;]+;|[^&]/gsu) ?? [];
  if (letters.length <= 20 || label.includes("<br>")) return label;
  const space = letters.lastIndexOf(" ", 20);
  const at = space > 0 && letters.length - space <= 21 ? space : 18;
  return `${letters.slice(0, at).join("")}<br>${letters.slice(at).join("").trim()}`;
}

// Draws a figure with Plotly, which is compiled only when the first chart needs it.
async function drawChart(target, { data, layout }) {
  const { element, ink } = stallmap;
  if (!window.Plotly) document.body.append(element("script", {}, document.getElementById("stallmap-plotly").textContent));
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
  await Plotly.react(target, data, {
    ...layout,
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
  if (legend > 36) await Plotly.relayout(target, { height: layout.height + legend - 28 });
}
