/** Of an even number of values, it is the upper of the two in the middle. */
export const median = (values: number[]) =>
  values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN;
