// The addon's `reduce` takes an index into each of these lists.

export const ELEMENT_TYPES = [
  Int8Array,
  Uint8Array,
  Uint8ClampedArray,
  Int16Array,
  Uint16Array,
  Int32Array,
  Uint32Array,
  Float32Array,
  Float64Array,
  BigInt64Array,
  BigUint64Array,
] as const;

export const REDUCTIONS = ['sum', 'min', 'max'] as const;
