export const large = { size: 90_000_000, count: 2, tag: 1 };
export const small = { size: 64, count: 20_000, tag: 2 };
