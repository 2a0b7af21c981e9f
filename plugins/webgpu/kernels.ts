/** Turns a launch, as an op describes it, into a pipeline, a bind group and parameters. Each is made once. */
import type { Busy } from '../../agent/backend/plugin/serve.js';

const COMPUTE_STAGE = 4;
const COMPILE_SECONDS = 120;

/** By the name under which the code sees each: the type of its elements, and the buffer. */
export type Bindings = Readonly<Record<string, readonly [element: string, buffer: GPUBuffer]>>;

export interface Kernel {
  readonly name: string;
  readonly lanes: number;
  /** WGSL with a function `run(group: vec3u, lane: u32)`. */
  readonly code: string;
  /** Lanes are then numbered subgroup by subgroup, and `within` is a lane's place in its own. */
  readonly usesSubgroups?: boolean;
}

export interface Launch {
  readonly kernel: Kernel;
  /** A buffer may be among both, with one type of element: the op is then in place. */
  readonly reads: Bindings;
  readonly writes: Bindings;
  /** The code sees both kinds as members of `p`. There is room for 15. */
  readonly integers?: Readonly<Record<string, number>>;
  readonly floats?: Readonly<Record<string, number>>;
  /** A launch can be cut along the first of these. */
  readonly groups: readonly [x: number, y?: number, z?: number];
  /** A bound on its time, in the multiplications of a matrix product. */
  readonly work?: number;
  /** `work` is what it does, and no mere bound. */
  readonly isExact?: boolean;
  /** What counts against a byte rate. */
  readonly bytes?: number;
}

export interface Dispatch extends Pick<Launch, 'groups' | 'work' | 'isExact' | 'bytes'> {
  readonly pipeline: GPUComputePipeline;
  readonly bindGroup: GPUBindGroup;
  /** The first is the number of groups that earlier slices have run. */
  readonly parameters: Uint32Array;
}

interface Compiled {
  readonly pipeline: GPUComputePipeline;
  readonly layout: GPUBindGroupLayout;
  readonly bindGroups: Map<string, GPUBindGroup>;
}

interface Bound {
  readonly name: string;
  readonly element: string;
  readonly buffer: GPUBuffer;
  readonly isWritten: boolean;
}

/** Lines of code for 0 to `count` − 1. WGSL cannot ask for unrolling, and arrays in loops may not stay in registers. */
export function unrolled(count: number, line: (index: number) => string, separator = '\n'): string {
  return Array.from({ length: count }, (_, index) => line(index)).join(separator);
}

/** WebGPU lets a written buffer be bound only once, so its other names become aliases. */
function bind({ reads, writes }: Launch): { bound: Bound[]; aliases: [string, string][] } {
  const bound: Bound[] = [];
  const aliases: [string, string][] = [];
  for (const [name, [element, buffer]] of [...Object.entries(writes), ...Object.entries(reads)]) {
    const twin = bound.find((each) => each.isWritten && each.buffer === buffer);
    if (twin) aliases.push([name, twin.name]);
    else bound.push({ name, element, buffer, isWritten: name in writes });
  }
  return { bound, aliases };
}

function declarations({ integers = {}, floats = {} }: Launch, bound: readonly Bound[]): string {
  const members = [
    ...['skipped', ...Object.keys(integers)].map((name) => `${name}: u32`),
    ...Object.keys(floats).map((name) => `${name}: f32`),
  ];
  const variables = bound.map(
    ({ name, element, isWritten }, index) =>
      `@group(0) @binding(${index}) var<storage, ${isWritten ? 'read_write' : 'read'}> ${name}: array<${element}>;`,
  );
  return `struct Parameters { ${members.join(', ')} }\nvar<immediate> p: Parameters;\n${variables.join('\n')}`;
}

function entryPoint({ lanes, usesSubgroups }: Kernel): string {
  const start = `@compute @workgroup_size(${lanes}) fn main(@builtin(workgroup_id) id: vec3u`;
  const group = 'vec3u(id.x + p.skipped, id.yz)';
  if (!usesSubgroups) return `${start}, @builtin(local_invocation_index) lane: u32) { run(${group}, lane); }`;
  return /* wgsl */ `
    var<private> within: u32;
    ${start}, @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_size) size: u32,
        @builtin(subgroup_invocation_id) i: u32) {
      within = i;
      run(${group}, subgroup * size + i);
    }`;
}

export class Kernels {
  readonly counters = { programs_compiled: 0 };
  /** By code, then by declarations. */
  private readonly compiled = new Map<string, Map<string, Compiled>>();
  private readonly ids = new WeakMap<GPUBuffer, number>();
  private nextId = 0;

  constructor(
    private readonly device: GPUDevice,
    private readonly busy: Busy,
  ) {}

  prepare(launch: Launch): Dispatch {
    const { kernel, groups, work, isExact, bytes, integers = {}, floats = {} } = launch;
    const { bound, aliases } = bind(launch);
    const parameters = Uint32Array.of(
      0,
      ...Object.values(integers),
      ...new Uint32Array(Float32Array.from(Object.values(floats)).buffer),
    );
    const declared = declarations(launch, bound);
    const forms = this.compiled.get(kernel.code) ?? new Map<string, Compiled>();
    const key = `${declared} ${aliases}`;
    const form = forms.get(key) ?? this.compile(kernel, declared, bound, aliases, parameters.byteLength);
    this.compiled.set(kernel.code, forms.set(key, form));
    return {
      pipeline: form.pipeline,
      bindGroup: this.bindGroupOf(form, bound),
      parameters,
      groups,
      work,
      isExact,
      bytes,
    };
  }

  /** After buffers were freed. */
  forgetBindings(): void {
    for (const forms of this.compiled.values()) for (const { bindGroups } of forms.values()) bindGroups.clear();
  }

  private bindGroupOf({ layout, bindGroups }: Compiled, bound: readonly Bound[]): GPUBindGroup {
    for (const { buffer } of bound) if (!this.ids.has(buffer)) this.ids.set(buffer, this.nextId++);
    const key = bound.map(({ buffer }) => this.ids.get(buffer)).join();
    const entries = bound.map(({ buffer }, binding) => ({ binding, resource: { buffer } }));
    const bindGroup = bindGroups.get(key) ?? this.device.createBindGroup({ layout, entries });
    bindGroups.set(key, bindGroup);
    return bindGroup;
  }

  private compile(
    kernel: Kernel,
    declared: string,
    bound: readonly Bound[],
    aliases: readonly [string, string][],
    immediateSize: number,
  ): Compiled {
    const { device } = this;
    this.busy(COMPILE_SECONDS, `compiling the kernel ${kernel.name}`);
    this.counters.programs_compiled++;
    const body = aliases.reduce(
      (code, [name, twin]) => code.replace(new RegExp(`\\b${name}\\[`, 'g'), `${twin}[`),
      kernel.code,
    );
    const code = `${kernel.usesSubgroups ? 'enable subgroups;\n' : ''}${declared}\n${body}\n${entryPoint(kernel)}`;
    const layout = device.createBindGroupLayout({
      entries: bound.map(({ isWritten }, binding) => ({
        binding,
        visibility: COMPUTE_STAGE,
        buffer: { type: isWritten ? 'storage' : 'read-only-storage' },
      })),
    });
    const pipeline = device.createComputePipeline({
      label: kernel.name,
      layout: device.createPipelineLayout({ bindGroupLayouts: [layout], immediateSize }),
      compute: { module: device.createShaderModule({ label: kernel.name, code }) },
    });
    return { pipeline, layout, bindGroups: new Map() };
  }
}
