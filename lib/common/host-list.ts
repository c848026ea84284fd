// Host lists as Slurm and pdsh write them: "a,b", "n[08-10,15]" and "rack[1-2]-n[1-4]-ib".

const MAX_NAME = 1024;
/** Up to the next comma outside brackets. */
const ITEM = /(?:^|,)((?:\[[^[\]]*\]|[^,])*)/g;
/** Brackets that begin a name hold an IPv6 address. */
const ADDRESS = /^((?:[^[\]]*@)?)\[([^[\]:]*:[^[\]]*)\]$/;
const NAME = /^[^[\]\s](?:[^[\]\s]|\[[^[\]]*\])*$/;
const RANGE = /^(\d{1,15})(?:-(\d{1,15}))?$/;

function* numbersIn(ranges: string): Generator<string> {
  for (const range of ranges.split(',')) {
    const [, first, last = first] = RANGE.exec(range.trim()) ?? [];
    if (first === undefined || Number(last) < Number(first))
      throw new SyntaxError(`"${range}" is not a number or a rising range, such as 01-16`);
    for (let number = Number(first); number <= Number(last); number++)
      yield String(number).padStart(first.length, '0');
  }
}

function* namesOf(item: string): Generator<string, void> {
  const [, before, ranges, after] = /^([^[]*)\[([^\]]*)\]([^]*)$/.exec(item) ?? [];
  if (ranges === undefined || after === undefined) yield item;
  else
    for (const number of numbersIn(ranges))
      for (const rest of namesOf(after)) yield `${before}${number}${rest}`;
}

/**
 * The names in `list`, in order, each with any "user@" that it was given. They are made one at a time, so the
 * caller bounds how many. Throws a SyntaxError, whose message is a clause, on reaching a fault.
 */
export function* expandHostList(list: string): Generator<string, void> {
  for (const [, written = ''] of list.matchAll(ITEM)) {
    const item = written.trim();
    if (item === '') throw new SyntaxError('a name is empty');
    if (item.replace(/\[[^[\]]*\]/g, '0').length > MAX_NAME)
      throw new SyntaxError(`a name is over ${MAX_NAME} characters long`);
    const [, user, address] = ADDRESS.exec(item) ?? [];
    if (address !== undefined) yield `${user}${address}`;
    else if (NAME.test(item)) yield* namesOf(item);
    else throw new SyntaxError(`"${item}" has a space or a stray bracket`);
  }
}
