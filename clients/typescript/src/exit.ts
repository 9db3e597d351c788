/** A last, bounded try at the backlog as a service's process ends. */

export interface Drainable {
  drain(): Promise<boolean>;
  reportWhatIsLeft(): void;
}

export const withABacklog = new Set<Drainable>();
let isListening = false;

export function drainAtExit(guard: Drainable): void {
  withABacklog.add(guard);
  if (isListening) return;
  isListening = true;
  process.on("beforeExit", () => {
    for (const each of withABacklog) void each.drain();
  });
  // After `process.exit()` nothing can be awaited, so what is left is only reported.
  process.on("exit", () => {
    for (const each of withABacklog) each.reportWhatIsLeft();
  });
}
