// What the proxy serves under `/forge/ui/`.

export type Counts = Record<string, number>;
export type Tokens = { prompt: number; completion: number };
/** The periods that had a request, each with its start. */
export type Timeline = [number, Counts][];

export interface Totals {
  running: number;
  outcomes: Counts;
  retries: number;
  minutes: Timeline;
  hours: Timeline;
  models: Record<string, Counts>;
  tools: Record<string, Counts>;
  repairs: Counts;
  refusals: Counts;
  escalations: Counts;
  faults: Counts;
  tokens: Record<string, Tokens>;
}

/** The optional members come once the request has ended. */
export interface Row {
  id: number;
  unix_ms: number;
  model: string;
  outcome: string;
  attempts?: number;
  status?: number | null;
  reason?: string | null;
  total_us?: number;
  added_us?: number | null;
  tools?: string[];
  backends?: [string, Tokens][];
}

export interface Shown {
  reasoning: string;
  text: string;
  calls: string[];
}

export interface Bodies {
  replies: Shown[];
  delivered: Shown;
  error: string | null;
  details: string[];
}

export interface Detail extends Row {
  steps: { attempt: number; plugin: string; action: string }[];
  bodies: Bodies | null;
}

export type Plugin =
  | { state: "enabled" | "disabled"; name: string; roles: string[]; grants: string[]; from: string; sha256: string }
  | { state: "failed"; from: string; cause: string };

export interface State {
  capturing: boolean;
  observing: boolean;
  caller: string | null;
  started_ms: number;
  now_ms: number;
  plugins: Plugin[];
  requests: Row[];
  totals: Totals;
}
