// The timeline's bars and the links between them. Times are nanoseconds from the start of the run.
// A bar's `count` is 1 for a span, more for merged spans, and 0 for a span that is drawn only while
// a link leads to it.
class TimelineModel {
  constructor(data) {
    this.data = data;
    this.ranks = data.ranks;
    this.base = this.ranks.map((rank) => BigInt(rank.origin)).reduce((a, b) => (a < b ? a : b));
    this.labels = data.labels.map(([brief, whole, category, colour]) =>
      ({ brief, whole: whole || brief, category, colour }));
    for (const rank of this.ranks) {
      rank.offset = Number(BigInt(rank.origin) - this.base);
      rank.title = `Rank ${rank.rank ?? "unknown"}`;
    }
    const ends = this.ranks.flatMap((rank) =>
      [rank.length, ...rank.steps.map(([, , end]) => end)].map((end) => end + rank.offset));
    this.total = ends.reduce((a, b) => Math.max(a, b), 100);
  }

  rankOf(number) {
    return this.ranks.find(({ rank }) => String(rank ?? "None") === String(number ?? "None"));
  }

  /** A time on a rank's own clock, as the findings give it. */
  timeOf(text, rank) {
    return Number(BigInt(text) - BigInt(this.data.clocks[rank]) - this.base);
  }

  /** Gives a rank its `rows` and `all` its bars, the first time that it is needed. */
  unpack(rank) {
    if (rank.all) return rank;
    const { bars } = rank;
    rank.rows = rank.lanes.flatMap((lane) =>
      Array.from({ length: lane.levels }, (_, level) => ({ rank, lane, level, bars: [], reach: [] })));
    let start = rank.offset;
    rank.all = bars.row.map((place, index) => {
      start += bars.gap[index];
      const [row, label, kind] = [rank.rows[place], this.labels[bars.label[index]], this.data.kinds[bars.kind[index]]];
      const bar = {
        index, row, start, label, kind, end: start + bars.duration[index], count: bars.count[index],
        busy: bars.busy[index], thing: label?.colour || kind,
      };
      if (bar.count) {
        row.bars.push(bar);
        row.reach.push(Math.max(bar.end, row.reach.at(-1) ?? 0));
      }
      return bar;
    });
    return rank;
  }

  /** The position of the first bar of a row that could reach `time`. */
  static firstReaching({ reach }, time) {
    let [low, high] = [0, reach.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (reach[middle] < time) low = middle + 1; else high = middle;
    }
    return low;
  }

  /** The bar of a row at a time, or the nearest within `slack` of it. */
  static barAt(row, time, slack) {
    let [best, least] = [null, slack];
    for (let at = TimelineModel.firstReaching(row, time - slack); row.bars[at]?.start <= time + slack; at++) {
      const bar = row.bars[at];
      const distance = Math.max(0, bar.start - time, time - bar.end);
      if (distance < least || (distance === least && !(best?.count < bar.count))) [best, least] = [bar, distance];
    }
    return best;
  }

  /** For each key of `steps` or `iterations`, the window that covers it on these ranks. */
  windows(ranks, field, wanted = () => true) {
    const found = new Map();
    for (const rank of ranks) {
      for (const entry of rank[field].filter(wanted)) {
        const [key, start, end] = entry.slice(-3);
        const [low, high] = found.get(key) ?? [Infinity, -Infinity];
        found.set(key, [Math.min(low, start + rank.offset), Math.max(high, end + rank.offset)]);
      }
    }
    return new Map([...found].sort(([a], [b]) => a - b));
  }

  /** The bar that a column of links, `parent` or `call`, leads to. */
  follow({ row: { rank }, index }, column) {
    return rank.bars[column][index] ? rank.all[index + rank.bars[column][index]] : null;
  }

  onDevice({ row, count }) {
    return count < 2 && !row.lane.host;
  }

  /** The device work that a span on the host launched, itself or through what it encloses. */
  launched(bar) {
    if (bar.count > 1 || this.onDevice(bar)) return [];
    const { lane, level } = bar.row;
    const below = (row) => (row.lane === lane ? row.level >= level : lane.stack && row.lane.thread === lane.thread);
    const inside = (other) => other && other.start >= bar.start && other.end <= bar.end && below(other.row);
    return bar.row.rank.all
      .filter((work) => this.onDevice(work) && work.kind !== "sync" && work.kind !== "annotation"
        && (inside(this.follow(work, "parent")) || inside(this.follow(work, "call"))))
      .sort((a, b) => a.start - b.start);
  }

  /** The same collective on the other ranks that the page holds. */
  partners({ row, index }) {
    const meeting = row.rank.meetings[index];
    if (meeting === undefined) return [];
    return this.ranks.filter((rank) => rank !== row.rank).sort((a, b) => a.rank - b.rank).flatMap((rank) =>
      Object.keys(rank.meetings).filter((at) => rank.meetings[at] === meeting).map((at) => this.unpack(rank).all[at]));
  }

  /** Everything that a bar leads to. */
  links(bar) {
    const [parent, call] = ["parent", "call"].map((column) => this.follow(bar, column));
    const onDevice = this.onDevice(bar);
    return {
      operator: onDevice ? parent : null,
      call: onDevice && call !== parent ? call : null,
      encloser: onDevice ? null : parent,
      launched: this.launched(bar),
      partners: this.partners(bar),
    };
  }

  /** The nearest of an operator and those around it that has figures, or else itself. */
  described(bar) {
    let around = bar;
    for (let level = bar.row.level; around && level >= 0; level--, around = this.follow(around, "parent")) {
      if (bar.row.rank.facts[around.index]) return around;
    }
    return bar;
  }

  /** Pairs of a label and a text. */
  facts({ row: { rank }, index }) {
    return [...(rank.facts[index] ?? []), rank.bars.line[index]].map((at) => this.data.facts[at]).filter(Boolean);
  }

  /** The labels with every word of the query, and their spans on these ranks in order of time. */
  search(query, ranks) {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    if (!words.length) return null;
    const labels = new Set(this.labels.filter(({ brief, whole }) =>
      words.every((word) => `${brief} ${whole}`.toLowerCase().includes(word))));
    const bars = ranks.flatMap((rank) => rank.all.filter((bar) => labels.has(bar.label)));
    return { labels, bars: bars.sort((a, b) => a.start - b.start) };
  }
}
