/** Builds an ONNX model and encodes it. The numbers of the fields are those of onnx.proto. */
import { PbfWriter } from 'pbf';
import type { Weight } from '../../../../agent/model/ops.js';

export const ELEMENT_TYPES = {
  f32: { id: 1, bytes: 4 },
  u8: { id: 2, bytes: 1 },
  i8: { id: 3, bytes: 1 },
  u16: { id: 4, bytes: 2 },
  i32: { id: 6, bytes: 4 },
  i64: { id: 7, bytes: 8 },
  f16: { id: 10, bytes: 2 },
} as const;

/** Beside the model. Weights stay out of it, as a protobuf message ends at 2 GiB. */
export const WEIGHTS_FILE = 'weights.bin';
export const MICROSOFT_DOMAIN = 'com.microsoft';

const IR_VERSION = 10;
const OPERATOR_SETS = { '': 23, [MICROSOFT_DOMAIN]: 1 };
const ATTRIBUTE_TYPE = { float: 1, integer: 2, integers: 7 };
const EXTERNAL = 1;
const ALIGNMENT = 4096;

type ElementType = keyof typeof ELEMENT_TYPES;
type Attribute = number | readonly number[] | { readonly float: number };
export type Attributes = Readonly<Record<string, Attribute>>;
type Fields = (message: PbfWriter) => void;

/** An input or output of the graph. */
export interface Port {
  readonly name: string;
  readonly direction: 'in' | 'out';
  readonly type: ElementType;
  readonly shape: readonly number[];
  /** The largest magnitude that it can hold. */
  readonly range: number;
}

/** Turns a weight into the arrays that a graph holds. */
export interface Packer {
  /** Gives a function from the next rows of the file to the next piece of each array, or of the first few. */
  start(): (rows: Uint8Array) => ArrayBufferView[];
  /** What the arrays depend on, besides the weight and the graph. */
  readonly settings?: ArrayBufferView;
}

export type StoredArray = readonly [type: ElementType, shape: readonly number[]];

export interface StoredWeight {
  readonly weight: Weight;
  readonly packer: Packer;
  /** Where the graph expects each array in the weights file. */
  readonly offsets: readonly number[];
}

export function bytesOf({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength);
}

function nest(parent: PbfWriter, field: number, fields: Fields): void {
  parent.writeMessage(field, (_, message) => fields(message), undefined);
}

function writeAttribute(message: PbfWriter, name: string, value: Attribute): void {
  message.writeStringField(1, name);
  const kind = typeof value === 'number' ? 'integer' : 'float' in value ? 'float' : 'integers';
  message.writeVarintField(20, ATTRIBUTE_TYPE[kind]);
  if (typeof value === 'number') message.writeVarintField(3, value);
  else if ('float' in value) message.writeFloatField(2, value.float);
  else for (const each of value) message.writeVarintField(8, each);
}

function writePort(message: PbfWriter, { name, type, shape }: Port): void {
  const dimensions: Fields = (list) => {
    for (const size of shape) nest(list, 1, (dimension) => dimension.writeVarintField(1, size));
  };
  const tensorType: Fields = (tensor) => {
    tensor.writeVarintField(1, ELEMENT_TYPES[type].id);
    nest(tensor, 2, dimensions);
  };
  message.writeStringField(1, name);
  nest(message, 2, (anyType) => nest(anyType, 1, tensorType));
}

/** Methods that add a value return its name. Names count up, so equal graphs have equal bytes. */
export class OnnxGraph {
  readonly ports: Port[] = [];
  readonly weights: StoredWeight[] = [];
  /** The size of the weights file. */
  storedBytes = 0;
  private readonly graph = new PbfWriter();
  private values = 0;

  input(port: Omit<Port, 'direction'>): void {
    if (!this.ports.some(({ name }) => name === port.name)) this.addPort({ ...port, direction: 'in' });
  }

  /** The result of one more node. */
  output(port: Omit<Port, 'direction'>, op: string, inputs: readonly string[]): void {
    this.addPort({ ...port, direction: 'out' });
    this.addNode(op, inputs, port.name, {}, '');
  }

  node(op: string, inputs: readonly string[], attributes: Attributes = {}, domain = ''): string {
    return this.addNode(op, inputs, this.newName(), attributes, domain);
  }

  cast(value: string, type: ElementType): string {
    return this.node('Cast', [value], { to: ELEMENT_TYPES[type].id });
  }

  reshape(value: string, shape: readonly number[]): string {
    return this.node('Reshape', [value, this.integers(shape)]);
  }

  /** Sizes or axes. */
  integers(values: readonly number[]): string {
    return this.addConstant('i64', [values.length], (tensor) => tensor.writePackedVarint(7, [...values]));
  }

  constant(type: ElementType, shape: readonly number[], data: ArrayBufferView): string {
    return this.addConstant(type, shape, (tensor) => tensor.writeBytesField(9, bytesOf(data)));
  }

  /** Constants that are left for `packer` to write into the weights file. */
  store(weight: Weight, packer: Packer, arrays: readonly StoredArray[]): string[] {
    const offsets: number[] = [];
    this.weights.push({ weight, packer, offsets });
    return arrays.map(([type, shape]) => {
      const offset = this.storedBytes;
      const length = shape.reduce((product, size) => product * size, ELEMENT_TYPES[type].bytes);
      offsets.push(offset);
      this.storedBytes += Math.ceil(length / ALIGNMENT) * ALIGNMENT;
      return this.addConstant(type, shape, (tensor) => {
        for (const [key, value] of Object.entries({ location: WEIGHTS_FILE, offset, length })) {
          nest(tensor, 13, (entry) => {
            entry.writeStringField(1, key);
            entry.writeStringField(2, String(value));
          });
        }
        tensor.writeVarintField(14, EXTERNAL);
      });
    });
  }

  /** Call it once, last. */
  encode(): Uint8Array {
    this.graph.writeStringField(2, 'split');
    const model = new PbfWriter();
    model.writeVarintField(1, IR_VERSION);
    model.writeBytesField(7, this.graph.finish());
    for (const [domain, version] of Object.entries(OPERATOR_SETS)) {
      nest(model, 8, (set) => {
        set.writeStringField(1, domain);
        set.writeVarintField(2, version);
      });
    }
    return model.finish();
  }

  private newName(): string {
    return `v${this.values++}`;
  }

  private addConstant(type: ElementType, shape: readonly number[], data: Fields): string {
    const name = this.newName();
    nest(this.graph, 5, (tensor) => {
      for (const size of shape) tensor.writeVarintField(1, size);
      tensor.writeVarintField(2, ELEMENT_TYPES[type].id);
      tensor.writeStringField(8, name);
      data(tensor);
    });
    return name;
  }

  private addPort(port: Port): void {
    this.ports.push(port);
    nest(this.graph, port.direction === 'in' ? 11 : 12, (message) => writePort(message, port));
  }

  private addNode(
    op: string,
    inputs: readonly string[],
    output: string,
    attributes: Attributes,
    domain: string,
  ): string {
    nest(this.graph, 1, (node) => {
      for (const input of inputs) node.writeStringField(1, input);
      node.writeStringField(2, output);
      node.writeStringField(3, `${op}_${output}`);
      node.writeStringField(4, op);
      for (const [name, value] of Object.entries(attributes))
        nest(node, 5, (each) => writeAttribute(each, name, value));
      node.writeStringField(7, domain);
    });
    return output;
  }
}
