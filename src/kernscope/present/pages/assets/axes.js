// Figures with their units, and the ticks of axes.

function figure(value) {
  if (value !== 0 && (Math.abs(value) < 1e-3 || Math.abs(value) >= 1e9)) return value.toExponential(0);
  return value.toLocaleString("en-US", { maximumSignificantDigits: 4 });
}

// With as many digits as tell times `step` apart.
function duration(us, step = Math.abs(us) / 100 || 1) {
  const size = Math.abs(us);
  const [divisor, unit] = size < 1e3 ? [1, "µs"] : size < 1e6 ? [1e3, "ms"] : [1e6, "s"];
  const digits = Math.min(9, Math.max(0, Math.ceil(-Math.log10(step / divisor) - 1e-9)));
  return `${(us / divisor).toLocaleString("en-US", { maximumFractionDigits: digits })} ${unit}`;
}

const share = (part) => `${(100 * part).toFixed(part < 0.0995 ? 1 : 0)} %`;

function roundStep(rough) {
  const power = 10 ** Math.floor(Math.log10(rough));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= rough * (1 - 1e-9));
}

function linearTicks(low, high, most) {
  const step = roundStep((high - low) / most || 1);
  const first = Math.ceil(low / step - 1e-9);
  const length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, at) => (first + at) * step + 0);
}

function logTicks(low, high, most) {
  if (high / low < 4) return linearTicks(low, high, most);
  const first = Math.floor(Math.log10(low));
  const powers = Array.from({ length: Math.ceil(Math.log10(high)) - first + 1 }, (_, at) => first + at);
  const within = (factors) =>
    powers.flatMap((p) => factors.map((f) => f * 10 ** p)).filter((v) => v >= low && v <= high);
  const found = [[1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]].map(within).find((t) => t.length <= most);
  return found ?? within([1]).filter((_, at) => at % Math.ceil(powers.length / most) === 0);
}

// From a value to its place between 0 and 1.
function scale(low, high, logarithmic) {
  const f = logarithmic ? Math.log : (value) => value;
  return (value) => (f(value) - f(low)) / (f(high) - f(low));
}
