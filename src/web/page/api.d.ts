// What the JSON API gives and takes. docs/web.md describes it.

interface Diagnostic { file: string; line: number; message: string; hint?: string }
interface Commit { id: string; subject: string; author: string }
interface Column { name: string; type: string }
type Scope = "full" | "partitions" | "slice" | "incremental";

interface NodeReport {
  id: string; name: string; outcome: "built" | "unchanged" | "failed" | "skipped" | "held"; scope?: Scope;
  rows_written: number; reason: string; started_ms: number; elapsed_ms: number; error?: Diagnostic; is_standing?: boolean;
}
interface Run {
  ok: boolean; trigger: string; request?: string; started_at: string; elapsed_ms: number; nodes: NodeReport[]; untouched: number;
  avoided_ms: number; bytes_billed?: number; commit?: Commit; is_refused?: boolean; errors?: Diagnostic[]; error?: string;
}
interface NodeStatus {
  id: string; name: string; rows: number | null; built_at: string | null; reason: string | null; problem: string | null;
  state: "built" | "stale" | "pending" | "building" | "failed" | "held" | "stopped" | "pinned" | "disabled" | "orphan";
  remedies: string[]; ways_on: string[]; next_run: string | null; partitions: number; errored_partitions: number;
}
interface Status {
  version: string; graph: string; environment: string; database: string; paused: boolean; commit: Commit | null;
  refused: { commit: Commit; errors: Diagnostic[] } | null; errors: Diagnostic[]; error: string | null;
  remote_error: string | null; waiting_for: string | null; nodes: NodeStatus[]; last_run: Run | null;
  waiting_commit: Commit | null; queued: { request: string; behind: string[] }[];
  progress: { total: number; decided: number; running: Record<string, string>; finished: NodeReport[] } | null;
}

type Place = [column: number, row: number];
interface GraphNode { id: string; name: string; kind: string; tags: string[]; reads: string[]; place: Place | null }
interface Graph { nodes: GraphNode[]; edges: { from: string; to: string; via: Place[] }[] }

interface Detail {
  file: string; table: string; description: string | null; sql: string; columns: Column[];
  change: { is_built: boolean; lines: string[] } | null;
  slices: { input: string; keys: string[]; obstacle: string | null }[];
  tests: { name: string; passed: boolean | null; error: string | null }[];
}
interface Rows { columns: Column[]; rows: (string | null)[][] }
interface Partition {
  key: string; data: Record<string, unknown>; executed_on: string | null; elapsed: string | null; error: string | null; missing: boolean;
}
type PartitionFilter = "all" | "errored" | "pending" | "missing";
interface PartitionPage extends Record<PartitionFilter, number> { matching: number; partitions: Partition[] }

interface Wish {
  actions?: string[]; tags?: string[]; all?: boolean; include_deps?: boolean; include_dependents?: boolean;
  full_refresh?: boolean; keep_history?: boolean; partitions?: string[]; errored_partitions?: boolean; confirm?: string;
}
interface Planned {
  id: string; name: string; action: "build" | "hold" | "skip" | "fail"; scope?: Scope; reason: string;
  if_changed?: string[]; estimated_cost?: number;
}
interface Plan { id: string; commit?: Commit; nodes: Planned[]; untouched: number; errors: Diagnostic[] }
