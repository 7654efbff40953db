// What the timeline says of a selected bar, with a button for each span that it leads to.
function timelineDetails(model, bar, links, go) {
  const { element, duration } = stallmap;
  const MOST_LINKS = 12;
  const { rank, lane } = bar.row;
  const length = ({ start, end }) => duration(end - start);
  const name = ({ label, kind }) => label?.brief ?? kind;
  const link = (target, text = name(target)) =>
    element("button", { type: "button", className: "link", onclick: () => go(target) }, text);
  const list = (bars, text) => element("span", { className: "several" },
    ...bars.slice(0, MOST_LINKS).map((target) => link(target, text(target))),
    bars.length > MOST_LINKS ? `and ${(bars.length - MOST_LINKS).toLocaleString("en")} more` : "");

  const { operator, call, encloser, launched, partners } = links;
  const merged = bar.count > 1;
  const rows = [
    ["Time", `${length(bar)}, from ${duration(bar.start)}`],
    ["Where", [model.ranks.length > 1 && rank.title, lane.name, bar.label?.category].filter(Boolean).join(", ")],
    ...(merged ? [["In them", duration(bar.busy)]] : model.facts(bar)),
  ];
  const origin = operator ?? call;
  if (operator) rows.push(["Launched by", link(operator)]);
  if (call) rows.push([operator ? "Through" : "Launched by", link(call)]);
  if (origin) {
    rows.push(["Began", `${duration(bar.start - (call ?? operator).start)} after ${call ? "the call" : "its launcher"} began`]);
  } else if (model.onDevice(bar) && bar.kind !== "sync" && rank.lanes.some(({ host }) => host)) {
    rows.push(["Launched by", rank.merged || rank.hidden ? "nothing that this page holds" : "nothing that was recorded"]);
  }
  if (encloser) rows.push(["Inside", link(encloser)]);
  if (launched.length) {
    const longest = [...launched].sort((a, b) => b.end - b.start - (a.end - a.start));
    const total = duration(launched.reduce((sum, work) => sum + work.end - work.start, 0));
    rows.push(["On the device", `${rank.merged ? "at least " : ""}${total}`]);
    rows.push(["Launched", list(longest, (work) => `${name(work)}, ${length(work)}`)]);
  }
  if (partners.length) rows.push(["Partners", list(partners, (peer) => `${peer.row.rank.title}, ${length(peer)}`)]);
  const [own, described] = [new Set(rows.map(([label]) => label)), model.described(origin ?? bar)];
  const facts = model.facts(described).filter(([label]) => !own.has(label));
  if (facts.length) rows.push([null, element("span", {}, "Of ", link(described), ", with all that it launched:")], ...facts);

  const title = merged ? `${bar.count.toLocaleString("en")} short spans, mostly ${bar.kind}` : name(bar);
  const whole = bar.label && bar.label.whole !== title ? [element("code", { className: "whole" }, bar.label.whole)] : [];
  return [
    element("b", {}, title),
    element("dl", {}, ...rows.flatMap(([label, value]) =>
      (label ? [element("dt", {}, label), element("dd", {}, value)] : element("dt", { className: "across" }, value)))),
    ...whole,
  ];
}
