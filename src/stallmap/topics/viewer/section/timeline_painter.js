// Draws the timeline. The canvas is only as tall as what is in view, however many lanes there are.
class TimelinePainter {
  static ROW = 16;
  static GAP = 5;
  static RULER = 24;
  static TALLEST = 560;
  static MOST_ARROWS = 60;

  /** `state` has the `view`, and what is `selected`, `found` and `marked`. */
  constructor(state, ruler, canvas, scroller) {
    Object.assign(this, { state, ruler, canvas, scroller });
  }

  /** Puts the lanes of these ranks one under the other. */
  arrange(ranks, titled, withHost) {
    const { ROW, GAP, TALLEST } = TimelinePainter;
    Object.assign(this, { rows: [], headings: [], extents: new Map() });
    let y = 2;
    for (const rank of ranks) {
      const top = y;
      if (titled) {
        this.headings.push({ y, title: rank.title, text: rank.title + (rank.role && ` (${rank.role})`), bold: true });
        y += ROW + GAP;
      }
      for (const row of rank.rows.filter(({ lane }) => withHost || !lane.host)) {
        if (!row.level) this.headings.push({ y, text: row.lane.name });
        this.rows.push(Object.assign(row, { y }));
        y += ROW + (row.level === row.lane.levels - 1 ? GAP : 0);
      }
      this.extents.set(rank, [top, y]);
    }
    this.height = Math.min(y, TALLEST, Math.max(240, Math.round(innerHeight * 0.6)));
    this.canvas.parentNode.style.height = `${y}px`;
    this.scroller.style.height = this.canvas.style.height = `${this.height}px`;
  }

  get gutter() { return Math.min(150, this.canvas.clientWidth * 0.28); }

  get scale() { return (this.canvas.clientWidth - this.gutter) / (this.state.view[1] - this.state.view[0]); }

  timeAt(x) { return this.state.view[0] + (x - this.gutter) / this.scale; }

  rowAt(y) {
    const down = y + this.scroller.scrollTop;
    return this.rows.find((row) => down >= row.y && down < row.y + TimelinePainter.ROW);
  }

  static pen(canvas, width, height) {
    const size = [width, height].map((length) => Math.round(length * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    const pen = canvas.getContext("2d");
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, width, height);
    return Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle" });
  }

  draw(steps) {
    const { ROW } = TimelinePainter;
    const { view, marked, selected } = this.state;
    const [left, right, scale, top] = [this.gutter, this.canvas.clientWidth, this.scale, this.scroller.scrollTop];
    if (!right) return;
    // Coordinates far outside the canvas lose their precision, and a dashed line there never ends.
    this.toX = (time) => Math.max(-1e4, Math.min(1e5, left + (time - view[0]) * scale));
    this.drawRuler(right);
    const pen = TimelinePainter.pen(this.canvas, right, this.height);
    const visible = ({ y }) => y + ROW > top && y < top + this.height;
    pen.translate(0, -top);
    pen.save();
    pen.beginPath();
    pen.rect(left, top, right - left, this.height);
    pen.clip();
    pen.fillStyle = this.inks.line;
    for (const [start, end] of steps.values()) {
      if (start >= view[0] && start <= view[1] && (end - start) * scale > 8) pen.fillRect(this.toX(start), top, 1, this.height);
    }
    for (const row of this.rows.filter(visible)) this.drawRow(pen, row, left, right);
    if (this.extents.has(marked?.rank)) {
      const [[from, to], [high, low]] = [marked.window.map(this.toX), this.extents.get(marked.rank)];
      Object.assign(pen, { strokeStyle: this.inks.text, lineWidth: 1.5 }).setLineDash([5, 3]);
      pen.strokeRect(from, high, to - from, low - high - 2);
      pen.setLineDash([]);
    }
    if (selected) this.drawSelection(pen, left, right);
    pen.restore();
    for (const { y, text, bold } of this.headings.filter(visible)) {
      pen.font = `${bold ? "bold " : ""}11px system-ui, sans-serif`;
      pen.fillStyle = bold ? this.inks.text : this.inks.muted;
      const room = Math.floor(left / 5.6);
      const name = text.length > room ? stallmap.cut(text.replace("thread ", ""), room) : text;
      pen.fillText(bold ? text : name, 0, y + ROW / 2, bold ? right : left - 4);
    }
    const passed = this.headings.findLast(({ y, bold }) => bold && y < top);
    if (passed) {
      pen.clearRect(0, top, left, ROW);
      Object.assign(pen, { font: "bold 11px system-ui, sans-serif", fillStyle: this.inks.text });
      pen.fillText(passed.title, 0, top + ROW / 2, left - 4);
    }
  }

  drawRuler(width) {
    const { RULER } = TimelinePainter;
    const { view } = this.state;
    Object.assign(this.ruler.style, { width: `${width}px`, height: `${RULER}px` });
    const pen = TimelinePainter.pen(this.ruler, width, RULER);
    const rough = 90 / this.scale;
    const power = 10 ** Math.floor(Math.log10(rough));
    const tick = power * [1, 2, 5, 10].find((multiple) => multiple * power >= rough);
    const [size, unit] = [[1e10, "s"], [1e6, "ms"], [0, "µs"]].find(([from]) => view[1] >= from);
    const divisor = Math.max(1e3, Math.min(size, 1e9));
    const digits = Math.max(0, -Math.floor(Math.log10(tick / divisor) + 1e-9));
    pen.fillStyle = this.inks.muted;
    pen.fillText(`Time (${unit})`, 0, 12);
    for (let time = Math.ceil(view[0] / tick) * tick; time <= view[1]; time += tick) {
      const [x, label] = [this.toX(time), (time / divisor).toFixed(digits)];
      pen.fillRect(x, 4, 1, RULER - 6);
      // A figure that the edge cuts short would be a wrong one.
      if (x + 4 + pen.measureText(label).width <= width) pen.fillText(label, x + 4, 12);
    }
  }

  drawRow(pen, row, left, right) {
    const { view, found } = this.state;
    // Neighbours that look alike and are too thin to tell apart are filled as one.
    let run = null;
    const flush = () => run && this.fill(pen, run);
    for (let at = TimelineModel.firstReaching(row, view[0]); row.bars[at]?.start <= view[1]; at++) {
      const bar = row.bars[at];
      if (bar.end < view[0]) continue;
      const [from, to] = [Math.max(left, this.toX(bar.start)), Math.min(right, this.toX(bar.end))];
      const density = bar.count > 1 ? 0.25 + Math.round(4 * Math.min(1, bar.busy / (bar.end - bar.start || 1))) / 8 : 1;
      const alpha = found && !found.labels.has(bar.label) ? 0.22 : density;
      if (run && to - from < 2) {
        if (alpha <= run.alpha && to < Math.max(run.to, run.from + 1)) continue;
        if (run.thin && alpha === run.alpha && bar.thing === run.bar.thing && from < run.to + 1) {
          run.to = Math.max(run.to, to);
          continue;
        }
      }
      flush();
      run = { bar, from, to, alpha, thin: to - from < 2 };
    }
    flush();
    pen.globalAlpha = 1;
  }

  fill(pen, { bar, from, to, alpha, thin }) {
    const [{ ROW }, width] = [TimelinePainter, to - from];
    Object.assign(pen, { globalAlpha: alpha, fillStyle: stallmap.colour(bar.thing) });
    pen.fillRect(from, bar.row.y, Math.max(0.8, width - (width > 3 && !thin ? 0.7 : 0)), ROW - 1);
    if (width > 36 && !thin && bar.label) {
      const [{ brief }, room] = [bar.label, Math.floor((width - 6) / 6)];
      // Dark letters are lost on a pale bar of a dark page.
      Object.assign(pen, { globalAlpha: 1, fillStyle: alpha < 1 ? this.inks.muted : "#10141a" });
      pen.fillText(brief.length > room ? `${brief.slice(0, room - 1)}…` : brief, from + 3, bar.row.y + ROW / 2, width - 6);
    }
  }

  drawSelection(pen, left, right) {
    const { ROW, MOST_ARROWS } = TimelinePainter;
    const { selected, links: { operator, call, launched, partners } } = this.state;
    const drawn = (bar) => bar && this.rows.includes(bar.row);
    const [origin, targets, peers] = [operator ?? call, launched.slice(0, MOST_ARROWS), partners.filter(drawn)];
    for (const bar of [operator, call, ...targets, ...peers, selected].filter(drawn)) {
      const [from, to] = [Math.max(left - 4, this.toX(bar.start)), Math.min(right + 4, this.toX(bar.end))];
      if (to < from) continue;
      if (!bar.count) this.fill(pen, { bar, from, to, alpha: 1 });
      Object.assign(pen, { strokeStyle: this.inks.text, lineWidth: bar === selected ? 2.5 : 1 });
      pen.strokeRect(from, bar.row.y, Math.max(1, to - from), ROW - 1);
    }
    if (!drawn(selected)) return;
    Object.assign(pen, { strokeStyle: this.inks.text, fillStyle: this.inks.text, lineWidth: 1.2 });
    const point = (bar, time = bar.start) => [this.toX(time), bar.row.y + ROW / 2];
    const launch = (from, work) => this.arrow(pen, point(from, (this.state.callOf(work) ?? from).start), point(work));
    if (drawn(origin)) launch(origin, selected);
    for (const work of targets) launch(selected, work);
    for (const peer of peers) this.arrow(pen, point(selected), point(peer));
  }

  arrow(pen, [fromX, fromY], [x, y]) {
    const angle = Math.atan2(y - fromY, x - fromX);
    pen.beginPath();
    pen.moveTo(fromX, fromY);
    pen.lineTo(x, y);
    pen.stroke();
    pen.beginPath();
    pen.moveTo(x, y);
    for (const turn of [-0.45, 0.45]) pen.lineTo(x - 8 * Math.cos(angle + turn), y - 8 * Math.sin(angle + turn));
    pen.fill();
  }
}
