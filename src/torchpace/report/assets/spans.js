// A trace's spans as typed arrays. Times are microseconds.

class Spans {
  static async unpack(timeline) {
    const bytes = await inflate(timeline.columns);
    const count = timeline.count;
    let offset = 0;
    const column = (Type) => {
      const size = Type.BYTES_PER_ELEMENT;
      const joined = new Uint8Array(count * size);
      for (let plane = 0; plane < size; plane++) {
        for (let i = 0; i < count; i++) joined[i * size + plane] = bytes[offset++];
      }
      return new Type(joined.buffer);
    };
    const [start, end, name, detail, launch, kind] =
      [Float64Array, Float64Array, Int32Array, Int32Array, Int32Array, Uint8Array].map(column);
    for (let i = 0, ns = 0; i < count; i++) {
      ns += start[i];
      start[i] = ns / 1000;
      end[i] = (ns + end[i]) / 1000;
    }
    return Object.assign(new Spans(), timeline, { start, end, name, detail, launch, kind }).withRows();
  }

  withRows() {
    let stop = 0;
    for (const track of this.tracks) {
      track.first = stop;
      track.rows = track.row_sizes.map((size) => ({ first: stop, stop: (stop += size) }));
      track.stop = stop;
    }
    return this;
  }

  // Within a row, starts and ends both rise.
  firstEndingAfter(time, low, high) {
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (this.end[middle] < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  nameOf(span) {
    return this.names[this.name[span]];
  }

  trackOf(span) {
    return this.tracks.find((track) => span < track.stop);
  }

  // Pairs of a launch and its device work, for a span that is either, or that holds launches.
  linksOf(span) {
    if (this.launch[span] >= 0) return [[this.launch[span], span]];
    const { first, stop } = this.trackOf(span);
    const links = [];
    for (let work = 0; work < this.count && links.length < 200; work++) {
      const launch = this.launch[work];
      const isInside = launch >= first && launch < stop
        && this.start[launch] >= this.start[span] && this.end[launch] <= this.end[span];
      if (isInside) links.push([launch, work]);
    }
    return links;
  }

  // Which names hold the text, and the spans so named in time order. A whole name finds only itself.
  search(text) {
    const isWhole = this.names.includes(text);
    const lower = text.toLowerCase();
    const isMatch = Uint8Array.from(this.names, (name) => (isWhole ? name === text : name.toLowerCase().includes(lower)));
    const found = [];
    for (let span = 0; span < this.count; span++) if (isMatch[this.name[span]]) found.push(span);
    return { isMatch, found: found.sort((a, b) => this.start[a] - this.start[b]) };
  }
}
