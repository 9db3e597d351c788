/** Bounded waits. */

export const TIMED_OUT = Symbol("timed out");

/** Giving up only ends the wait: the work goes on. Without `ref`, the process may exit meanwhile. */
export async function within<T>(
  ms: number,
  work: Promise<T>,
  { ref = true } = {},
): Promise<T | typeof TIMED_OUT> {
  let timer: NodeJS.Timeout | undefined;
  const deadline = new Promise<typeof TIMED_OUT>((resolve) => {
    timer = setTimeout(resolve, ms, TIMED_OUT);
    if (!ref) timer.unref();
  });
  try {
    return await Promise.race([work, deadline]);
  } finally {
    clearTimeout(timer);
  }
}
