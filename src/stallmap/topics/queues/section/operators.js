// An input pipeline's operator tree. It runs left to right, or downwards where that fits better.
stallmap.widget("operators", (target, { nodes, mark }) => {
  const [WIDTH, HEIGHT, GAP, MARGIN] = [150, 84, 30, 12];
  const TITLE_CHARACTERS = 17;
  const deepest = Math.max(...nodes.map((node) => node.depth));
  const lanes = Math.max(...nodes.map((node) => node.lane)) + 1;

  function shape(tag, attributes, ...children) {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
    made.append(...children);
    return made;
  }

  function card(node, [x, y]) {
    const letters = [...node.title];
    // The end of a title is the operator's id, so the middle gives way.
    const title = letters.length > TITLE_CHARACTERS
      ? [...letters.slice(0, TITLE_CHARACTERS - 6), "…", ...letters.slice(-5)].join("")
      : node.title;
    const box = { width: WIDTH, height: HEIGHT, rx: 8 };
    const history = (node.history ?? []).map((level, index, all) =>
      `${10 + ((WIDTH - 20) * index) / Math.max(1, all.length - 1)},${HEIGHT - 7 - 16 * level}`);
    return shape("g", { class: node.slow ? "node slow" : "node", transform: `translate(${x} ${y})` },
      shape("title", {}, node.title),
      shape("rect", { ...box, "fill-opacity": 0.5 * Math.min(1, node.usage ?? 0) }),
      shape("text", { x: 10, y: 22, class: "name" }, title),
      ...node.lines.map((line, row) => shape("text", { x: 10, y: 39 + 15 * row }, line)),
      shape("polyline", { points: history.join(" ") }),
      ...(node.slow ? [
        shape("rect", { class: "mark", x: WIDTH - 92, y: -9, width: 84, height: 17, rx: 8 }),
        shape("text", { class: "mark", x: WIDTH - 50, y: 4 }, mark),
      ] : []));
  }

  function arrow([fromX, fromY], [toX, toY], across) {
    const path = across
      ? `M${fromX + WIDTH} ${fromY + HEIGHT / 2}h${GAP / 3}V${toY + HEIGHT / 2}H${toX - 2}m-6 -4l6 4l-6 4`
      : `M${fromX + WIDTH / 4} ${fromY + HEIGHT}v${GAP / 3}H${toX + WIDTH / 4}V${toY - 2}m-4 -6l4 6l4 -6`;
    return shape("path", { d: path });
  }

  const frame = target.appendChild(stallmap.element("div", { className: "operators" }));
  const across = (deepest + 1) * (WIDTH + GAP) <= frame.clientWidth * 1.5 || lanes > deepest;
  const places = nodes.map(({ depth, lane }) => {
    const [column, row] = across ? [deepest - depth, lane] : [lane, deepest - depth];
    return [MARGIN + column * (WIDTH + GAP), MARGIN + row * (HEIGHT + GAP)];
  });
  const [width, height] = [WIDTH, HEIGHT].map((size, axis) =>
    Math.max(...places.map((place) => place[axis])) + size + MARGIN);
  frame.append(shape("svg", { width, height, role: "img", "aria-label": "Operator tree" },
    ...nodes.flatMap((node, index) => (index ? [arrow(places[index], places[node.parent], across)] : [])),
    ...nodes.map((node, index) => card(node, places[index]))));
  const [slowX, slowY] = places[Math.max(0, nodes.findIndex((node) => node.slow))];
  frame.scrollTo(slowX + (WIDTH - frame.clientWidth) / 2, slowY + (HEIGHT - frame.clientHeight) / 2);
});
