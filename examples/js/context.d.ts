// The `context` interface of wit/map-reduce.wit. It can be called only inside a job's functions.
declare module "wasmgrid:grid/context@0.1.0" {
  function jobArguments(): string[];
  export { jobArguments as arguments };
  export function inputPath(): string;
  export function memoryLimit(): bigint;
}
