/** What an op sees when it adds its launches to a step. */
import type { Bindings, Kernels, Launch } from './kernels.js';
import type { Scratch } from './scratch.js';
import type { Command } from './submissions.js';

/** All that a step's commands may depend on. The rest is in the table of rows. */
export interface Shape {
  readonly rows: number;
  readonly spans: number;
  readonly longestSpan: number;
  /** No sequence is longer. */
  readonly reach: number;
  /** 0 for all rows. Otherwise the step has only rows to return, from number `chosen` − 1 on. */
  readonly chosen: number;
}

export const TABLE_BUFFER = 'table of rows';

export class Step {
  constructor(
    readonly shape: Shape,
    readonly scratch: Scratch,
    private readonly kernels: Kernels,
    readonly commands: Command[] = [],
    /** Values that are not in the buffer of their name. */
    private readonly moved: Readonly<Record<string, string>> = {},
  ) {}

  get table(): Bindings {
    return { table: ['Entry', this.scratch.get(TABLE_BUFFER)] };
  }

  value(name: string): GPUBuffer {
    return this.scratch.get(this.moved[name] ?? name);
  }

  /** Every kernel gets `rows` and `chosen`. */
  launch(launch: Launch): void {
    const { rows, chosen } = this.shape;
    this.commands.push(this.kernels.prepare({ ...launch, integers: { rows, chosen, ...launch.integers } }));
  }

  /** Goes on with `rows` of the rows to return, from number `first` on. */
  narrowed(first: number, rows: number, moved?: Readonly<Record<string, string>>): Step {
    return new Step({ ...this.shape, rows, chosen: first + 1 }, this.scratch, this.kernels, this.commands, moved);
  }
}
