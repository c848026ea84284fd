import { uniformInt } from 'pure-rand/distribution/uniformInt';
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus';

/** The same seed gives the same choices. */
export function seeded(seed) {
  const generator = xoroshiro128plus(seed);
  generator.jump();
  const below = (count) => uniformInt(generator, 0, count - 1);
  return {
    below,
    chance: (probability) => below(1e6) < probability * 1e6,
    pick: (choices) => choices[below(choices.length)],
  };
}
