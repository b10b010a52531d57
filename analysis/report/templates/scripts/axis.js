// A function from values to pixels, with its `ticks`. Counts that vary widely get a log scale.
function axis(cells, start, end) {
  const values = cells.filter((value) => value !== null);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const isLog = low > 0 && high > 20 * low && values.every(Number.isInteger);
  const warp = isLog ? Math.log10 : (value) => value;
  const span = warp(high) - warp(low);
  const scale = (value) => start + (end - start) * (span ? (warp(value) - warp(low)) / span : 0.5);

  const unit = 10 ** Math.floor(Math.log10(span / 2));
  const step = isLog ? 1 : unit * [1, 2, 5, 10].find((multiple) => span / (unit * multiple) <= 5);
  const ticks = Array.from({ length: 12 }, (_, index) => (Math.ceil(warp(low) / step) + index) * step)
    .map((tick) => (isLog ? 10 ** tick : tick));
  return Object.assign(scale, { ticks: span ? ticks.filter((tick) => tick <= high + span * 1e-9) : [low] });
}
