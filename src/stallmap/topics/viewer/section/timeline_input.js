// Turns the mouse, fingers and keys on the timeline's canvas into the calls of `actions`.
function timelineInput(canvas, painter, actions) {
  const DRAG = 4;
  const pointers = new Map();
  let moved = false;
  const place = ({ clientX, clientY }) => {
    const box = canvas.getBoundingClientRect();
    return { x: clientX - box.left, y: clientY - box.top };
  };
  const barAt = (event) => {
    const { x, y } = place(event);
    const [row, slack] = [painter.rowAt(y), event.pointerType === "touch" ? 10 : 3];
    return row && x >= painter.gutter ? TimelineModel.barAt(row, painter.timeAt(x), slack / painter.scale) : null;
  };

  canvas.onpointerdown = (event) => {
    // The menu of another button takes the release, and the bars would then follow the mouse.
    if (event.button) return;
    const { x } = place(event);
    pointers.set(event.pointerId, { x, from: x, time: painter.timeAt(x) });
    moved = pointers.size > 1;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const pointer = pointers.get(event.pointerId);
    if (!pointer) return actions.hover(barAt(event), event);
    pointer.x = place(event).x;
    moved ||= Math.abs(pointer.x - pointer.from) > DRAG;
    if (!moved) return;
    // Each pointer keeps hold of the time that it came down on, which pans for one and zooms for two.
    const [a, b] = pointers.values();
    const perPixel = b && Math.abs(b.x - a.x) > DRAG ? Math.abs((b.time - a.time) / (b.x - a.x)) : 1 / painter.scale;
    const start = a.time - (a.x - painter.gutter) * perPixel;
    actions.show(start, start + (canvas.clientWidth - painter.gutter) * perPixel);
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    const held = pointers.delete(event.pointerId);
    for (const pointer of pointers.values()) pointer.time = painter.timeAt(pointer.x);
    if (held && !moved && event.type === "pointerup") actions.select(barAt(event));
  };
  canvas.onpointerleave = () => actions.hover(null);
  canvas.ondblclick = (event) => actions.zoom(event.shiftKey ? 3 : 1 / 3, painter.timeAt(place(event).x));
  canvas.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) {
      actions.zoom(Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 200))), painter.timeAt(place(event).x));
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      actions.pan(event.deltaX / canvas.clientWidth);
    } else {
      return;
    }
    event.preventDefault();
  }, { passive: false });

  const keys = {
    w: () => actions.zoom(2 / 3),
    s: () => actions.zoom(3 / 2),
    a: () => actions.pan(-0.15),
    d: () => actions.pan(0.15),
    f: actions.fit,
    "/": actions.search,
    enter: actions.follow,
    escape: () => actions.select(null),
    arrowleft: () => actions.along(-1),
    arrowright: () => actions.along(1),
    arrowup: () => actions.across(-1),
    arrowdown: () => actions.across(1),
  };
  canvas.onkeydown = (event) => {
    const action = keys[event.key.toLowerCase()];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  };
}
