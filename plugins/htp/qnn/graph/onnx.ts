/** Builds an ONNX model and encodes it. The numbers of the fields are those of onnx.proto. */
import { PbfWriter } from 'pbf';
import type { Weight } from '../../../../agent/model/ops.js';
import { floatToHalf } from '../../../../agent/model/quant/half.js';

export const ELEMENT_TYPES = {
  f32: { id: 1, bytes: 4 },
  u8: { id: 2, bytes: 1 },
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
type Fields = (message: PbfWriter) => void;

/** An input or output of the graph. */
export interface Port {
  readonly name: string;
  readonly direction: 'in' | 'out';
  readonly type: ElementType;
  readonly shape: readonly number[];
}

/** Where the graph expects a weight's two parts in the weights file. */
export interface StoredWeight {
  readonly weight: Weight;
  readonly codesAt: number;
  readonly scalesAt: number;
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
  private readonly graph = new PbfWriter();
  private values = 0;
  private storedBytes = 0;

  input(name: string, type: ElementType, shape: readonly number[]): string {
    if (!this.ports.some((port) => port.name === name)) this.addPort({ name, direction: 'in', type, shape });
    return name;
  }

  /** Gives `value`, which is in 16-bit floats, out as `type`. */
  output(name: string, type: 'f16' | 'f32', shape: readonly number[], value: string): void {
    this.addPort({ name, direction: 'out', type, shape });
    this.addNode('Reshape', [type === 'f16' ? value : this.cast(value, type), this.sizes(shape)], name, {}, '');
  }

  node(op: string, inputs: readonly string[], attributes: Record<string, Attribute> = {}, domain = ''): string {
    return this.addNode(op, inputs, this.newName(), attributes, domain);
  }

  cast(value: string, type: ElementType): string {
    return this.node('Cast', [value], { to: ELEMENT_TYPES[type].id });
  }

  reshape(value: string, shape: readonly number[]): string {
    return this.node('Reshape', [value, this.sizes(shape)]);
  }

  halves(values: ArrayLike<number>, shape: readonly number[] = [values.length]): string {
    const bytes = new Uint8Array(Uint16Array.from(values, floatToHalf).buffer);
    return this.constant('f16', shape, (tensor) => tensor.writeBytesField(9, bytes));
  }

  /** A constant that is left to be written into the weights file, at the offset returned. */
  stored(type: ElementType, shape: readonly number[]): { name: string; offset: number } {
    const offset = this.storedBytes;
    const length = shape.reduce((product, size) => product * size, ELEMENT_TYPES[type].bytes);
    this.storedBytes += Math.ceil(length / ALIGNMENT) * ALIGNMENT;
    const name = this.constant(type, shape, (tensor) => {
      for (const [key, value] of Object.entries({ location: WEIGHTS_FILE, offset, length })) {
        nest(tensor, 13, (entry) => {
          entry.writeStringField(1, key);
          entry.writeStringField(2, String(value));
        });
      }
      tensor.writeVarintField(14, EXTERNAL);
    });
    return { name, offset };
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

  private sizes(shape: readonly number[]): string {
    return this.constant('i64', [shape.length], (tensor) => tensor.writePackedVarint(7, [...shape]));
  }

  private constant(type: ElementType, shape: readonly number[], data: Fields): string {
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
    attributes: Record<string, Attribute>,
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
