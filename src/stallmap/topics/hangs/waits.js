// The waits of a hang: a row of boxes for each distance from the cause, joined by arrows.
stallmap.widget("waits", (target, { boxes }) => {
  const { element } = stallmap;
  const shape = (tag, attributes) => {
    const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
    return made;
  };
  const rows = [];
  const cards = boxes.map(({ ranks, lines, level, guilty }) => {
    const card = element("div", { className: guilty ? "wait guilty" : "wait" },
      element("b", {}, ranks), ...lines.map((line) => element("span", {},
        ...line.split(/(?<=_)/).flatMap((part) => [part, element("wbr")]))));
    (rows[level] ??= element("div", { className: "level" })).append(card);
    return card;
  });
  // Each box goes below those that it waits for, so that few arrows cross.
  const place = (card) => [...card.parentNode.children].indexOf(card);
  for (const row of rows.filter(Boolean)) {
    const above = (card) => boxes[cards.indexOf(card)].needs.map((other) => place(cards[other]));
    const mean = (card) => above(card).reduce((sum, at, _, all) => sum + at / all.length, 0);
    row.append(...[...row.children].sort((a, b) => mean(a) - mean(b)));
  }
  const arrows = shape("svg", { "aria-hidden": true });
  const board = element("div", { className: "board" }, arrows, ...rows.filter(Boolean));
  board.style.setProperty("--guilty", stallmap.colour("outlier"));
  target.append(element("div", { className: "waits" }, board));

  function arrow(from, to) {
    const [x1, x2] = [from, to].map((card) => card.offsetLeft + card.offsetWidth / 2);
    const bottom = (card) => card.offsetTop + card.offsetHeight;
    const upward = to.offsetTop < from.offsetTop;
    const downward = to.offsetTop > from.offsetTop;
    // Arrows that go down leave to the side of those that go up, so that a cycle shows as two.
    const shift = downward ? 24 : 0;
    const y1 = upward ? from.offsetTop : bottom(from);
    const y2 = downward ? to.offsetTop : bottom(to);
    const [out, back] = [upward ? -22 : 22, downward ? -1 : 1];
    const [a, b] = [x1 + shift, x2 + shift];
    return [
      shape("path", { d: `M${a},${y1} C${a},${y1 + out} ${b},${y2 + 30 * back} ${b},${y2 + 7 * back}` }),
      shape("path", { class: "head", d: `M${b},${y2} l-4,${8 * back} h8 z` }),
    ];
  }

  const join = () => arrows.replaceChildren(...boxes.flatMap(({ needs }, at) =>
    needs.filter((other) => other !== at).flatMap((other) => arrow(cards[at], cards[other]))));
  new ResizeObserver(join).observe(board);
  join();
  board.parentNode.scrollLeft = (board.offsetWidth - board.parentNode.clientWidth) / 2;
});
