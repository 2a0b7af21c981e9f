/**
 * Grammars matched by derivatives: reading a symbol turns an expression into the expression for what may follow. Equal
 * expressions are one object and remember their derivatives, so they form an automaton that is built only where it is
 * visited. Any expression but `NOTHING` can still be completed, so an answer meets no dead end.
 */
import { HexlingError } from '../../errors.js';
import { type Classes, ONE_CLASS, Partitions, symbolsOf } from './symbols.js';

type Form =
  | { readonly kind: 'range'; readonly low: number; readonly high: number }
  | { readonly kind: 'text'; readonly symbols: string }
  | { readonly kind: 'pair' | 'both' | 'except'; readonly first: Expression; readonly second: Expression }
  | { readonly kind: 'choice'; readonly options: readonly Expression[] }
  | { readonly kind: 'repeat'; readonly item: Expression; readonly min: number; readonly max: number }
  | { readonly kind: 'without'; readonly marker: string; readonly matched: number }
  | { readonly kind: 'detour' | 'patterned'; readonly item: Expression }
  | { readonly kind: 'branches'; readonly branches: readonly Branch[] }
  | { readonly kind: 'later'; readonly target: () => Expression }
  | { readonly kind: 'state'; readonly alphabet: string; readonly step: (character: string) => Expression };

/** A beginning, and what follows it. */
export type Branch = readonly [Expression, Expression];

export interface Expression {
  readonly id: number;
  readonly form: Form;
  /** Whether the text may end here. */
  readonly complete: boolean;
  /** Whether only a detour leads here. */
  readonly astray: boolean;
  classes: Classes;
  /** Derivatives by class. */
  next: (Expression | undefined)[];
}

/** Until an expression is first read. It stays empty. */
const NO_TABLE: Expression[] = [];

function expressionOf(id: number, form: Form, complete: boolean, astray = false): Expression {
  return { id, form, complete, astray, classes: ONE_CLASS, next: NO_TABLE };
}

export const NOTHING = expressionOf(0, { kind: 'choice', options: [] }, false);
export const EMPTY = expressionOf(1, { kind: 'choice', options: [] }, true);
for (const each of [NOTHING, EMPTY]) each.next = [NOTHING];

/** Steps between two calls of `renew`. They bound how long a schema can hold the event loop. */
const MOST_WORK = 30_000;
const COST_OF_PARTITION = 30;
const FEW_BRANCHES = 8;
const EXPRESSIONS_KEPT = 60_000;
const MOST_EXPRESSIONS = 250_000;

export class TooComplex extends HexlingError {
  constructor() {
    super('invalid_request', 'the schema is too complex to follow; shorten it or nest it less');
  }
}

/** Makes and owns the expressions of one request. */
export class Grammar {
  private readonly known = new Map<string, Expression>();
  private readonly partitions = new Partitions(() => this.spend(COST_OF_PARTITION));
  private readonly canEnd = new Map<Expression, boolean>();
  /** The next symbol on a short way to the end. */
  private readonly towardEnd = new Map<Expression, number>();
  private tabled: Expression[] = [];
  private nextId = 2;
  private work = 0;

  range(low: number, high = low): Expression {
    return low > high ? NOTHING : this.make(`b${low},${high}`, { kind: 'range', low, high }, false);
  }

  text(text: string): Expression {
    return this.run(symbolsOf(text));
  }

  sequence(...items: (Expression | string)[]): Expression {
    return items.reduceRight<Expression>((rest, item) => this.pair(this.of(item), rest), EMPTY);
  }

  choice(items: readonly (Expression | string)[]): Expression {
    const live = items.filter((item) => item !== NOTHING).map((item) => this.of(item));
    if (live.length <= 1) return live[0] ?? NOTHING;
    const distinct = new Set<Expression>();
    for (const item of live) {
      const options = item.form.kind === 'choice' && item !== EMPTY ? item.form.options : [item];
      this.spend(options.length / 2);
      for (const option of options) distinct.add(option);
    }
    const options = [...distinct].sort((a, b) => a.id - b.id);
    if (options.length === 1) return options[0];
    const [complete, astray] = [options.some((each) => each.complete), options.every((each) => each.astray)];
    return this.make(`c${options.map(({ id }) => id)}`, { kind: 'choice', options }, complete, astray);
  }

  /** A choice among many sequences. It is quicker to read, as nothing is made for a branch until few are left. */
  branches(all: readonly Branch[]): Expression {
    this.spend(all.length / 8);
    const branches = all.filter(([first]) => first !== NOTHING);
    if (branches.length <= FEW_BRANCHES || branches.some(([first]) => first.complete)) {
      return this.choice(branches.map(([first, second]) => this.pair(first, second)));
    }
    const astray = branches.every(([first]) => first.astray);
    return expressionOf(this.nextId++, { kind: 'branches', branches }, false, astray);
  }

  optional(item: Expression | string): Expression {
    return this.choice([EMPTY, item]);
  }

  repeat(item: Expression, least = 0, max = Infinity): Expression {
    if (least > max) return NOTHING;
    const min = item.complete ? 0 : least;
    if (max === 0 || item === EMPTY || item === NOTHING) return min === 0 ? EMPTY : NOTHING;
    return this.make(`r${item.id},${min},${max}`, { kind: 'repeat', item, min, max }, min === 0);
  }

  /** Any symbols that do not hold `marker`, whose first character must not come again in it. */
  without(marker: string): Expression {
    return this.before(symbolsOf(marker), 0);
  }

  /** Valid, but seldom meant. It is closed to a model that has been kept from what it wanted to write. */
  detour(item: Expression, entered = false): Expression {
    if (item === NOTHING || (item === EMPTY && !entered)) return item;
    return this.make(`d${item.id},${entered}`, { kind: 'detour', item }, item.complete, entered);
  }

  /** Text under a pattern, which `cutShort` may end. It must not be recursive. */
  patterned(item: Expression): Expression {
    if (item === NOTHING || item === EMPTY) return item;
    return this.make(`s${item.id}`, { kind: 'patterned', item }, item.complete, item.astray);
  }

  /** The state, with any patterned text that it is in reduced to a short ending. */
  cutShort(state: Expression): Expression {
    const { form } = state;
    this.spend(1);
    if (form.kind === 'pair') return this.pair(this.cutShort(form.first), form.second);
    if (form.kind === 'detour') return this.detour(this.cutShort(form.item), state.astray);
    if (form.kind === 'choice' && form.options[0]) return this.choice(form.options.map((each) => this.cutShort(each)));
    return form.kind === 'patterned' ? this.run(String.fromCharCode(...this.shortEnding(form.item))) : state;
  }

  /** Made when it is first read. It must be neither `NOTHING` nor complete. */
  later(make: () => Expression): Expression {
    let made: Expression | undefined;
    return expressionOf(this.nextId++, { kind: 'later', target: () => (made ??= make()) }, false);
  }

  /** A state of an automaton that is written by hand. `step` gets one of the ASCII characters in `alphabet`. */
  state(alphabet: string, step: (character: string) => Expression, complete: boolean, astray: boolean): Expression {
    return expressionOf(this.nextId++, { kind: 'state', alphabet, step }, complete, astray);
  }

  /** What matches both. Neither may be recursive, and the one with the shorter texts should be first. */
  both(first: Expression, second: Expression): Expression {
    return this.ifLive(this.product('both', first, second));
  }

  /** What matches the first and not the second. Neither may be recursive. */
  except(first: Expression, second: Expression): Expression {
    return this.ifLive(this.product('except', first, second));
  }

  after(state: Expression, symbol: number): Expression {
    const index = this.classesOf(state).of[symbol];
    const next = state.next[index] ?? this.derive(state, symbol);
    state.next[index] = next;
    return next;
  }

  read(start: Expression, text: string | Uint8Array): Expression {
    const symbols = typeof text === 'string' ? symbolsOf(text) : Buffer.from(text).toString('latin1');
    let state = start;
    for (let at = 0; at < symbols.length && state !== NOTHING; at++) state = this.after(state, symbols.charCodeAt(at));
    return state;
  }

  matches(expression: Expression, text: string): boolean {
    return this.read(expression, text).complete;
  }

  classesOf(state: Expression): Classes {
    if (state.next !== NO_TABLE) return state.classes;
    state.classes = this.partition(state.form);
    state.next = new Array(state.classes.samples.length);
    this.tabled.push(state);
    return state.classes;
  }

  get isSpent(): boolean {
    return this.work > MOST_WORK;
  }

  /** Starts a new allowance of work, and returns how much of the last was used. */
  renew(): number {
    const { work } = this;
    this.work = 0;
    return work;
  }

  /** Forgets what can be worked out again, once there is much of it. */
  trim(): void {
    if (Math.max(this.known.size, this.tabled.length) < EXPRESSIONS_KEPT) return;
    for (const expression of this.tabled) expression.next = NO_TABLE;
    this.tabled = [];
    for (const cache of [this.known, this.canEnd, this.towardEnd, this.partitions]) cache.clear();
  }

  spend(steps: number): void {
    this.work += steps;
    if (this.isSpent || this.known.size > MOST_EXPRESSIONS) throw new TooComplex();
  }

  private of(item: Expression | string): Expression {
    return typeof item === 'string' ? this.text(item) : item;
  }

  private partition(form: Form): Classes {
    const { partitions } = this;
    const joined = (items: readonly Expression[]): Classes =>
      items.reduce((all, item) => partitions.join(all, this.classesOf(item)), ONE_CLASS);
    switch (form.kind) {
      case 'range':
        return partitions.range(form.low, form.high);
      case 'text':
        return partitions.each(form.symbols[0]);
      case 'pair':
        return form.first.complete ? joined([form.first, form.second]) : this.classesOf(form.first);
      case 'both':
      case 'except':
        return joined([form.first, form.second]);
      case 'choice':
        return joined(form.options);
      case 'branches':
        return joined(form.branches.map(([first]) => first));
      case 'without':
        return partitions.each(form.marker[0] + form.marker[form.matched]);
      case 'later':
        return this.classesOf(form.target());
      case 'state':
        return partitions.each(form.alphabet);
      default:
        return this.classesOf(form.item);
    }
  }

  private derive({ form }: Expression, symbol: number): Expression {
    this.spend(0.25);
    switch (form.kind) {
      case 'range':
        return symbol >= form.low && symbol <= form.high ? EMPTY : NOTHING;
      case 'text':
        return symbol === form.symbols.charCodeAt(0) ? this.run(form.symbols.slice(1)) : NOTHING;
      case 'pair': {
        const inFirst = this.pair(this.after(form.first, symbol), form.second);
        return form.first.complete ? this.choice([inFirst, this.after(form.second, symbol)]) : inFirst;
      }
      case 'choice':
        this.spend(form.options.length / 16);
        return this.choice(form.options.map((option) => this.after(option, symbol)));
      case 'branches':
        return this.branches(form.branches.map(([first, second]) => [this.after(first, symbol), second]));
      case 'patterned':
        return this.patterned(this.after(form.item, symbol));
      case 'repeat': {
        const begun = this.after(form.item, symbol);
        if (begun === NOTHING) return NOTHING;
        return this.pair(begun, this.repeat(form.item, Math.max(0, form.min - 1), form.max - 1));
      }
      case 'without': {
        const restarted = symbol === form.marker.charCodeAt(0) ? 1 : 0;
        return this.before(form.marker, symbol === form.marker.charCodeAt(form.matched) ? form.matched + 1 : restarted);
      }
      case 'both':
      case 'except':
        return this[form.kind](this.after(form.first, symbol), this.after(form.second, symbol));
      case 'detour':
        return this.detour(this.after(form.item, symbol), true);
      case 'later':
        return this.after(form.target(), symbol);
      case 'state': {
        const character = String.fromCharCode(symbol);
        return form.alphabet.includes(character) ? form.step(character) : NOTHING;
      }
    }
  }

  private run(symbols: string): Expression {
    this.spend(symbols.length / 256);
    return symbols === '' ? EMPTY : this.make(`t${symbols}`, { kind: 'text', symbols }, false);
  }

  private before(marker: string, matched: number): Expression {
    if (matched === marker.length) return NOTHING;
    return this.make(`w${matched},${marker}`, { kind: 'without', marker, matched }, true);
  }

  private pair(first: Expression, second: Expression): Expression {
    if (first === NOTHING || second === NOTHING) return NOTHING;
    if (first === EMPTY || second === EMPTY) return first === EMPTY ? second : first;
    const complete = first.complete && second.complete;
    return this.make(`p${first.id},${second.id}`, { kind: 'pair', first, second }, complete, first.astray);
  }

  /** It may be a dead end. */
  private product(kind: 'both' | 'except', first: Expression, second: Expression): Expression {
    const isBoth = kind === 'both';
    if (first === NOTHING || second === NOTHING) return isBoth ? NOTHING : first;
    if (first === second) return isBoth ? first : NOTHING;
    const complete = first.complete && second.complete === isBoth;
    return this.make(`${isBoth ? 'a' : 'e'}${first.id},${second.id}`, { kind, first, second }, complete, first.astray);
  }

  /** A depth-first search for a text that ends a product. */
  private ifLive(start: Expression): Expression {
    const seen = new Set<Expression>();
    const search = (state: Expression): boolean => {
      const { form } = state;
      if (form.kind !== 'both' && form.kind !== 'except') return state !== NOTHING;
      if (state.complete || this.canEnd.get(state)) return true;
      if (seen.has(state) || this.canEnd.has(state)) return false;
      seen.add(state);
      const { kind, first, second } = form;
      const leadsOn = (symbol: number): boolean => {
        const next = this.after(first, symbol);
        return next !== NOTHING && search(this.product(kind, next, this.after(second, symbol)));
      };
      // A short ending of one side settles most searches at once.
      const ends =
        this.shortEnding(first).reduce((rest, symbol) => this.after(rest, symbol), second).complete ===
        (kind === 'both');
      if (!ends && !this.classesOf(state).samples.some(leadsOn)) return false;
      this.canEnd.set(state, true);
      return true;
    };
    if (search(start)) return start;
    for (const state of seen) this.canEnd.set(state, false);
    return NOTHING;
  }

  private shortEnding(start: Expression): number[] {
    const symbols: number[] = [];
    for (let state = start; !state.complete; state = this.after(state, symbols[symbols.length - 1])) {
      this.spend(0.1);
      symbols.push(this.towardEnd.get(state) ?? this.findEnd(state));
    }
    return symbols;
  }

  /** Breadth first, as far as a state whose way is known. */
  private findEnd(start: Expression): number {
    const cameBy = new Map<Expression, [Expression, number] | undefined>([[start, undefined]]);
    for (const state of cameBy.keys()) {
      this.spend(0.5);
      if (state.complete || this.towardEnd.has(state)) {
        for (let step = cameBy.get(state); step; step = cameBy.get(step[0])) this.towardEnd.set(...step);
        break;
      }
      for (const symbol of this.classesOf(state).samples) {
        const next = this.after(state, symbol);
        if (next !== NOTHING && !cameBy.has(next)) cameBy.set(next, [state, symbol]);
      }
    }
    return this.towardEnd.get(start) as number;
  }

  private make(key: string, form: Form, complete: boolean, astray = false): Expression {
    let expression = this.known.get(key);
    this.spend(expression ? 0.25 : 1);
    if (!expression) {
      expression = expressionOf(this.nextId++, form, complete, astray);
      this.known.set(key, expression);
    }
    return expression;
  }
}
