/** What the Rust side provides. */
interface Host {
  /** A module's code, as the body of a function. */
  read(path: string): string | undefined;
  exists(path: string): boolean;
  evaluate(code: string, path: string): ModuleFunction;
  /** Year to second, joined by hyphens. */
  wallTime(millis: number, zone: string): string;
  /** How many actions and models a project may have. */
  mostNodes: number;
  closest(given: string, known: string[]): string | undefined;
}

type ModuleFunction = (exports: any, require: (name: string) => any, module: Module, file: string, folder: string) => void;

interface Module {
  exports: any;
}

interface Target {
  database?: string;
  schema?: string;
  name: string;
  includeDependentAssertions?: boolean;
}

/** An action that this evaluation does not load, and that `ref` can still name. */
interface Known {
  target: Target;
  kind: string;
  hasOutput: boolean;
}

/** One evaluation, as the Rust side asks for it. */
interface Job {
  projectConfig: Record<string, any>;
  /** The logical time, in milliseconds. */
  now: number;
  includes: string[];
  actionFiles: string[];
  definitions: string[];
  known: Known[];
  /** Rill models. They answer a `ref` only if no action does. */
  foreign: Known[];
}

interface Problem {
  file: string;
  message: string;
  stack: string;
  /** The action that it spoils, if only one. */
  target?: Target;
}

/** SQL, or a function of the context that gives it. */
type Body = any;
type Config = Record<string, any>;

declare const host: Host;
declare const job: Job;
