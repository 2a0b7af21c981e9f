/**
 * Runs a template as Jinja does in Python. The parser's own interpreter has JavaScript's values: it prints `true` and
 * `21` for `True` and `21.0`, rounds big integers, and fails on None and undefined.
 */
import { filterNamed, GLOBALS, testNamed } from './builtins.js';
import { attributeOf, itemOf, sliceOf } from './members.js';
import { OPERATORS } from './operators.js';
import { str } from './print.js';
import {
  type Argument,
  AS_TEST,
  type Block,
  type Call,
  type Expression,
  type Keyword,
  type Loop,
  type Member,
  type Name,
  type Statement,
} from './syntax.js';
import {
  type Callable,
  isTrue,
  itemsOf,
  keyOf,
  LoopState,
  Namespace,
  NO_KEYWORDS,
  pairsOf,
  textOf,
  tuple,
  type Value,
  wrongType,
} from './values.js';

/** What ends a block early. */
type Jump = 'Break' | 'Continue' | undefined;

/** The template, a macro's call and each round of a loop have one. */
class Scope {
  readonly variables = new Map<string, Value>();

  constructor(private readonly parent?: Scope) {}

  get(name: string): Value {
    if (this.variables.has(name)) return this.variables.get(name);
    return this.parent ? this.parent.get(name) : GLOBALS.get(name);
  }
}

function assign(target: Expression, value: Value, scope: Scope): void {
  if (target.type === 'Identifier') {
    scope.variables.set(target.value, value);
  } else if (target.type === 'TupleLiteral') {
    const items = itemsOf(value);
    if (items.length !== target.value.length) throw new TypeError(`expected ${target.value.length} values to unpack`);
    for (const [at, part] of target.value.entries()) assign(part, items[at], scope);
  } else {
    const object = target.type === 'MemberExpression' ? evaluate(target.object, scope) : undefined;
    if (!(object instanceof Namespace)) wrongType(object, 'a namespace');
    object.attributes.set(((target as Member).property as Name).value, value);
  }
}

function argumentsOf(nodes: readonly Argument[], scope: Scope): [Value[], Map<string, Value>] {
  const [args, keywords]: [Value[], Map<string, Value>] = [[], new Map()];
  for (const node of nodes) {
    if (node.type === 'KeywordArgumentExpression') keywords.set(node.key.value, evaluate(node.value, scope));
    else if (node.type === 'SpreadExpression') args.push(...itemsOf(evaluate(node.argument, scope)));
    else if (node.type !== 'KeywordSpreadExpression') args.push(evaluate(node as Expression, scope));
    else for (const [key, value] of pairsOf(evaluate(node.argument, scope))) keywords.set(textOf(key), value);
  }
  return [args, keywords];
}

function call({ callee, args: nodes }: Call, scope: Scope, caller?: Callable): Value {
  const called = evaluate(callee, scope);
  if (typeof called !== 'function') {
    const { value: name } = (callee.type === 'MemberExpression' ? callee.property : callee) as Name;
    throw new TypeError(`${name} cannot be called`);
  }
  const [args, keywords] = argumentsOf(nodes, scope);
  return called(args, caller ? keywords.set('caller', caller) : keywords);
}

function applyFilter(filter: Name | Call, operand: Value, scope: Scope): Value {
  if (filter.type === 'Identifier') return filterNamed(filter.value)([operand], NO_KEYWORDS);
  const { value: name } = filter.callee as Name;
  const [args, keywords] = argumentsOf(filter.args, scope);
  if (!name.startsWith(AS_TEST)) return filterNamed(name)([operand, ...args], keywords);
  const words = name.split(' ');
  return testNamed(words.at(-1))(operand, args[0]) !== words.includes('not');
}

function member({ object: node, property, computed }: Member, scope: Scope): Value {
  const object = evaluate(node, scope);
  if (property.type === 'SliceExpression') {
    const [start, stop, step] = [property.start, property.stop, property.step].map((at) => at && evaluate(at, scope));
    return sliceOf(object, start, stop, step);
  }
  const isNamed = !computed && property.type === 'Identifier';
  return isNamed ? attributeOf(object, property.value) : itemOf(object, evaluate(property, scope));
}

function evaluate(node: Expression, scope: Scope): Value {
  switch (node.type) {
    case 'Identifier':
      return scope.get(node.value);
    case 'StringLiteral':
    case 'FloatLiteral':
      return node.value;
    case 'IntegerLiteral':
      return BigInt(node.value);
    case 'ArrayLiteral':
      return node.value.map((item) => evaluate(item, scope));
    case 'TupleLiteral':
      return tuple(node.value.map((item) => evaluate(item, scope)));
    case 'ObjectLiteral':
      return new Map([...node.value].map(([key, item]) => [keyOf(evaluate(key, scope)), evaluate(item, scope)]));
    case 'MemberExpression':
      return member(node, scope);
    case 'CallExpression':
      return call(node, scope);
    case 'FilterExpression':
      return applyFilter(node.filter, evaluate(node.operand, scope), scope);
    case 'TestExpression':
      return testNamed(node.test.value)(evaluate(node.operand, scope), undefined) !== node.negate;
    case 'SelectExpression':
      return holds(node.test, scope) ? evaluate(node.lhs, scope) : undefined;
    case 'Ternary':
      return evaluate(holds(node.condition, scope) ? node.trueExpr : node.falseExpr, scope);
    case 'UnaryExpression':
      if (node.operator.value === 'not') return !holds(node.argument, scope);
      return OPERATORS[node.operator.value](0n, evaluate(node.argument, scope));
    case 'BinaryExpression': {
      const [operator, left] = [node.operator.value, evaluate(node.left, scope)];
      if (operator !== 'and' && operator !== 'or') return OPERATORS[operator](left, evaluate(node.right, scope));
      return isTrue(left) === (operator === 'or') ? left : evaluate(node.right, scope);
    }
  }
}

function holds(test: Expression, scope: Scope): boolean {
  return isTrue(evaluate(test, scope));
}

function macro(parameters: readonly (Name | Keyword)[], body: Block, outer: Scope): Callable {
  return (args, keywords) => {
    const scope = new Scope(outer);
    const others = new Map<Value, Value>(keywords);
    scope.variables.set('varargs', tuple(args.slice(parameters.length))).set('kwargs', others);
    if (others.delete('caller')) scope.variables.set('caller', keywords.get('caller'));
    for (const [at, parameter] of parameters.entries()) {
      const { value: name } = parameter.type === 'Identifier' ? parameter : parameter.key;
      if (at < args.length) scope.variables.set(name, args[at]);
      else if (others.delete(name) || parameter.type === 'Identifier') scope.variables.set(name, keywords.get(name));
      else scope.variables.set(name, evaluate(parameter.value, scope));
    }
    return capture(body, scope);
  };
}

function runLoop({ loopvar, iterable, body, defaultBlock }: Loop, outer: Scope, output: string[]): Jump {
  const scopeFor = (item: Value): Scope => {
    const scope = new Scope(outer);
    assign(loopvar, item, scope);
    return scope;
  };
  const items =
    iterable.type === 'SelectExpression'
      ? itemsOf(evaluate(iterable.lhs, outer)).filter((item) => holds(iterable.test, scopeFor(item)))
      : itemsOf(evaluate(iterable, outer));
  for (const [at, item] of items.entries()) {
    const scope = scopeFor(item);
    scope.variables.set('loop', new LoopState(items, at));
    if (run(body, scope, output) === 'Break') break;
  }
  return items.length === 0 ? run(defaultBlock, new Scope(outer), output) : undefined;
}

function execute(node: Statement, scope: Scope, output: string[]): Jump {
  switch (node.type) {
    case 'If':
      return run(holds(node.test, scope) ? node.body : node.alternate, scope, output);
    case 'For':
      return runLoop(node, scope, output);
    case 'Break':
    case 'Continue':
      return node.type;
    case 'Comment':
      break;
    case 'Set':
      assign(node.assignee, node.value ? evaluate(node.value, scope) : capture(node.body, scope), scope);
      break;
    case 'Macro':
      scope.variables.set(node.name.value, macro(node.args, node.body, scope));
      break;
    case 'CallStatement':
      output.push(str(call(node.call, scope, macro(node.callerArgs ?? [], node.body, scope))));
      break;
    case 'FilterStatement':
      output.push(str(applyFilter(node.filter, capture(node.body, scope), scope)));
      break;
    default:
      output.push(str(evaluate(node, scope)));
  }
  return undefined;
}

function run(block: Block, scope: Scope, output: string[]): Jump {
  for (const statement of block) {
    const jump = execute(statement, scope, output);
    if (jump) return jump;
  }
  return undefined;
}

function capture(block: Block, outer: Scope): string {
  const output: string[] = [];
  run(block, new Scope(outer), output);
  return output.join('');
}

export function renderTemplate(template: Block, variables: Iterable<[string, Value]>): string {
  const scope = new Scope();
  for (const [name, value] of variables) scope.variables.set(name, value);
  return capture(template, scope);
}
