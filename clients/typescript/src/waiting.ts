/** Bounded waits, and bounded concurrency. */

const AT_ONCE = 8;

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

/** `work` for each item, several at a time. None is begun after the first failure. */
export async function forEach<T, R>(items: T[], work: (item: T) => Promise<R>): Promise<R[]> {
  const results: R[] = [];
  const numbered = items.entries();
  let hasFailed = false;
  const worker = async () => {
    try {
      for (const [at, item] of numbered) if (!hasFailed) results[at] = await work(item);
    } catch (error) {
      hasFailed = true;
      throw error;
    }
  };
  await Promise.all(items.slice(0, AT_ONCE).map(worker));
  return results;
}
