// Sliders that re-rank preprocessing strategies by a weighted sum of their normalised measures.
stallmap.widget("weights", (target, { measures, weights, rows }) => {
  const { element } = stallmap;
  const SHOWN = 10;
  const current = [...weights];
  const most = Math.max(1, ...weights);
  const capital = (text) => text[0].toUpperCase() + text.slice(1);

  const sliders = measures.map((measure, index) => {
    const shown = element("output", {}, String(current[index]));
    const slider = element("input", { type: "range", min: 0, max: most, step: most / 100, name: measure });
    slider.value = current[index];
    slider.style.accentColor = stallmap.colour(measure);
    slider.addEventListener("input", () => {
      current[index] = slider.valueAsNumber;
      shown.textContent = slider.value;
      rank();
    });
    return element("label", {}, element("span", {}, capital(measure)), slider, shown);
  });
  const status = element("p", { className: "note", role: "status" });
  const every = element("input", { type: "checkbox", onchange: rank });
  const body = element("tbody");
  const head = element(
    "tr", {}, element("th", {}, "Strategy"), element("th", {}, "Score"),
    ...measures.map((measure) => element("th", { className: "n" }, capital(measure))),
  );
  target.append(
    element("div", { className: "controls" }, ...sliders),
    element("div", { className: "scroll" }, element("table", {}, element("thead", {}, head), body)),
    element("div", { className: "note" }, element("label", {}, every, " List every setting of each strategy")),
    status,
  );

  function line({ row, parts, score }, total) {
    const bars = parts.map((part, index) => {
      const bar = element("span");
      Object.assign(bar.style, { width: `${(100 * part) / total}%`, background: stallmap.colour(measures[index]) });
      return bar;
    });
    return element(
      "tr", {}, element("td", {}, row.label),
      element("td", {}, element("div", { className: "score" }, element("b", {}, score.toFixed(3)), element("i", {}, ...bars))),
      ...row.cells.map((cell) => element("td", { className: "n" }, cell)),
    );
  }

  function rank() {
    const total = current.reduce((sum, weight) => sum + weight);
    const seen = new Set();
    // The rows arrive fastest first and the sort is stable, so ties fall as on the command line.
    const ranked = rows
      .map((row) => {
        const parts = row.scores.map((score, index) => score * current[index]);
        return { row, parts, score: parts.reduce((sum, part) => sum + part) };
      })
      .sort((a, b) => b.score - a.score)
      .filter(({ row }) => every.checked || (!seen.has(row.strategy) && seen.add(row.strategy)));
    body.replaceChildren(...(total ? ranked.slice(0, SHOWN) : []).map((entry) => line(entry, total)));
    const cut = ranked.length > SHOWN ? `The best ${SHOWN} of ${ranked.length}. ` : "";
    status.textContent = total
      ? `${cut}On the command line: --weights ${current.join(",")}`
      : "The weights are all zero, so nothing can be ranked. Raise at least one.";
  }
  rank();
});
