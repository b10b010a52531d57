// A function from values to pixels, with its `ticks`. Counts that vary widely get a log scale.
function axis(cells, start, end) {
  const values = cells.filter((value) => value !== null);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const isLog = low > 0 && high > 20 * low && values.every(Number.isInteger);
  const warp = isLog ? Math.log10 : (value) => value;
  const span = warp(high) - warp(low);
  const scale = (value) => start + (end - start) * (span ? (warp(value) - warp(low)) / span : 0.5);
  const ticks = isLog ? logTicks(low, span) : evenTicks(low, span, values.every(Number.isInteger));
  const inside = ticks.filter((tick) => tick >= low - span * 1e-9 && tick <= high + span * 1e-9);
  return Object.assign(scale, { isLog, ticks: span ? inside : [low] });
}

function evenTicks(low, span, isWhole) {
  const unit = 10 ** Math.floor(Math.log10(span / 2));
  const step = Math.max(isWhole ? 1 : 0, unit * [1, 2, 5, 10].find((multiple) => span / (unit * multiple) <= 6));
  return Array.from({ length: 12 }, (_, index) => (Math.ceil(low / step) + index) * step);
}

function logTicks(low, decades) {
  const multiples = decades > 3.5 ? [1] : decades > 2 ? [1, 3] : [1, 2, 5];
  const powers = Array.from({ length: 12 }, (_, index) => 10 ** (Math.floor(Math.log10(low)) + index));
  return powers.flatMap((power) => multiples.map((multiple) => multiple * power));
}
