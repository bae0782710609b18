// Where a plan's steps go: in columns, each step to the right of all that it needs.

const MOST_STEPS = 60;

/**
 * Gives columns of places. A place holds a step, or else carries a step's arrows through a column
 * so that they cross no box. Its `from` lists the places that lead to it.
 */
export function layOut(steps, focus) {
  const names = nearest(steps, focus);
  const columns = [];
  const tracks = new Map();
  const put = (place) => {
    (columns[place.column] ??= []).push(place);
    return place;
  };
  const trackOf = (name) => {
    if (!tracks.has(name)) {
      const needs = [...new Set(steps.get(name).needs)].filter((it) => names.has(it)).map(trackOf);
      const column = Math.max(0, ...needs.map((track) => track[0].column + 1));
      const from = needs.map((track) => reach(track, column - 1));
      tracks.set(name, [put({ name, column, from, isStep: true })]);
    }
    return tracks.get(name);
  };
  const reach = (track, column) => {
    for (let last = track.at(-1); last.column < column; last = track.at(-1)) {
      track.push(put({ name: last.name, column: last.column + 1, from: [last] }));
    }
    return track[column - track[0].column];
  };
  for (const name of names) trackOf(name);

  // Each place goes near those that lead to it, which spares most crossings.
  const pull = ({ from }) => from.reduce((sum, it) => sum + it.row, 0) / (from.length || 1);
  for (const column of columns) {
    column.sort((a, b) => pull(a) - pull(b));
    column.forEach((place, index) => (place.row = index - (column.length - 1) / 2));
  }
  return { columns, shown: names.size };
}

/** All the steps, or of a large plan those that are fewest arrows from `focus`. */
function nearest(steps, focus) {
  if (steps.size <= MOST_STEPS) return new Set(steps.keys());
  const neighbours = new Map([...steps].map(([name, step]) => [name, [...step.needs]]));
  for (const [name, step] of steps) for (const need of step.needs) neighbours.get(need).push(name);
  const found = new Set([steps.has(focus) ? focus : steps.keys().next().value]);
  const add = (names) => {
    for (const name of names) if (found.size < MOST_STEPS) found.add(name);
  };
  for (const name of found) add(neighbours.get(name));
  add(steps.keys());
  return found;
}
