// Bandwidth against size, as SVG: a line through each peer's medians, with a bar for each range.
import { describeRun, labelOf, valuesOf } from './figures.js';
import { median } from './statistics.js';
import { formatNumber, formatSize } from './units.js';

const width = 800;
const height = 440;
const plot = { left: 70, right: 620, top: 70, bottom: 385 };
const colours = {
  pindown: '#d55e00',
  perftest: '#555555',
  ucx: '#0072b2',
  libfabric: '#009e73',
  net: '#cc79a7',
};

function element(name, attributes, content = '') {
  const pairs = Object.entries(attributes).map(([key, value]) => ` ${key}="${value}"`);
  return `<${name}${pairs.join('')}>${content}</${name}>`;
}

const text = (x, y, content, attributes) => element('text', { x, y, ...attributes }, content);
const line = (x1, y1, x2, y2, attributes) => element('line', { x1, y1, x2, y2, ...attributes });
const between = (from, to, fraction) => Math.round(from + (to - from) * fraction);

function roundStep(highest) {
  const power = 10 ** Math.floor(Math.log10(highest / 6));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step * 6 >= highest);
}

export function drawChart(results) {
  const points = results.trials
    .filter(
      ({ experiment, samples, failure }) => experiment === 'bandwidth' && samples.length > 0 && !failure,
    )
    .map((trial) => ({ ...trial, values: valuesOf(trial, 'bandwidth') }));
  const sizes = [...new Set(points.map(({ size }) => size))].sort((a, b) => a - b);
  const highest = Math.max(...points.flatMap(({ values }) => values));
  const step = roundStep(highest);
  const ticks = Array.from({ length: Math.ceil(highest / step) + 1 }, (_, index) => index * step);
  const x = (size) =>
    between(plot.left, plot.right, Math.log(size / sizes[0]) / (Math.log(sizes.at(-1) / sizes[0]) || 1));
  const y = (value) => between(plot.bottom, plot.top, value / ticks.at(-1));

  function series(contender, index) {
    const own = sizes.flatMap((size) =>
      points.filter((point) => point.contender === contender && point.size === size),
    );
    const colour = colours[contender];
    const stroke = { stroke: colour, 'stroke-width': contender === 'pindown' ? 3 : 1.5 };
    const legendY = plot.top + 10 + 22 * index;
    return [
      element('polyline', {
        points: own.map(({ size, values }) => `${x(size)},${y(median(values))}`).join(' '),
        fill: 'none',
        ...stroke,
      }),
      ...own.flatMap(({ size, values }) => {
        const barX = x(size) + 2 * index - 4;
        return line(barX, y(Math.min(...values)), barX, y(Math.max(...values)), {
          stroke: colour,
          opacity: 0.6,
        });
      }),
      ...own.map(({ size, values }) =>
        element('circle', { cx: x(size), cy: y(median(values)), r: 3, fill: colour }),
      ),
      line(plot.right + 18, legendY - 4, plot.right + 38, legendY - 4, stroke),
      text(
        plot.right + 44,
        legendY,
        contender === 'libfabric' ? 'libfabric (ping-pong)' : labelOf(contender),
      ),
    ];
  }

  const shapes = [
    element('rect', { width, height, fill: 'white' }),
    text(20, 28, 'Bandwidth by message size, MiB/s', { 'font-size': 16, 'font-weight': 'bold' }),
    text(20, 48, describeRun(results), { 'font-size': 11 }),
    ...ticks.flatMap((tick) => [
      line(plot.left, y(tick), plot.right, y(tick), { stroke: '#e4e4e4' }),
      text(plot.left - 10, y(tick) + 4, formatNumber(tick), { 'text-anchor': 'end' }),
    ]),
    ...sizes.map((size) => text(x(size), plot.bottom + 22, formatSize(size), { 'text-anchor': 'middle' })),
    ...[...new Set(points.map(({ contender }) => contender))].flatMap(series),
  ];
  const page = {
    xmlns: 'http://www.w3.org/2000/svg',
    viewBox: `0 0 ${width} ${height}`,
    'font-family': 'sans-serif',
    'font-size': 12,
  };
  return `${element('svg', page, `\n${shapes.join('\n')}\n`)}\n`;
}
