// A compiler transform, loaded by `asc` itself and therefore JavaScript. It does what `@inline` on every helper would:
// decorators on functions are not TypeScript, so no linter or formatter could read the kernels.
// It also writes out the loops that ask for it (see asm/fence.ts).
import { BinaryExpression, CallExpression, ForStatement, IntegerLiteralExpression, Node } from 'assemblyscript';
import binaryen from 'assemblyscript/binaryen';

/**
 * `for (start; n < unrolled(2); next) body` becomes `{ start; do { body; next; body; next; } while (false); }`.
 * @param {ForStatement} loop
 */
function writtenOut(loop) {
  const { initializer, condition, incrementor, body, range } = loop;
  const limit = condition instanceof BinaryExpression && condition.right;
  if (!(limit instanceof CallExpression) || limit.expression.range.toString() !== 'unrolled') return loop;
  const [count] = limit.args;
  if (!(count instanceof IntegerLiteralExpression && initializer && incrementor)) {
    throw new Error(`${range.source.normalizedPath}: an unrolled loop needs a start, a literal count and a step`);
  }
  const turn = [body, Node.createExpressionStatement(incrementor)];
  const turns = Array(Number(count.range.toString())).fill(turn).flat();
  const once = Node.createDoStatement(
    Node.createBlockStatement(turns, range),
    Node.createFalseExpression(range),
    range,
  );
  return Node.createBlockStatement([initializer, once], range);
}

/** @param {Node | unknown[]} node */
function unrollWithin(node) {
  for (const [key, child] of Object.entries(node)) {
    if (child instanceof Node || Array.isArray(child)) unrollWithin(child);
    if (child instanceof ForStatement) Reflect.set(node, key, writtenOut(child));
  }
}

export default class InlineKernels {
  /** @param {import('assemblyscript').Parser} parser */
  afterParse({ sources }) {
    for (const source of sources.filter((each) => !each.isLibrary)) unrollWithin(source.statements);
  }

  /** @param {binaryen.Module} module */
  afterCompile(module) {
    binaryen.setOptimizeLevel(3);
    binaryen.setShrinkLevel(0);
    binaryen.setAllowInliningFunctionsWithLoops(true);
    binaryen.setFlexibleInlineMaxSize(1_000_000);
    // With the first kilobyte unused, constant offsets may fold into loads and stores.
    binaryen.setLowMemoryUnused(true);
    // Each weight type keeps its own functions, so that V8 compiles only those that a model uses.
    for (const pattern of ['*/repackBlocks<*', '*/matmulBlocks<*', '*Floats<*', '*/oneToken<*', '*Tokens<*']) {
      binaryen.setPassArgument('no-inline', pattern);
      module.runPasses(['no-inline']);
    }
    module.runPasses(['remove-unused-module-elements', 'inlining-optimizing', 'inlining-optimizing']);
    module.runPasses(['precompute-propagate', 'optimize-instructions', 'optimize-added-constants-propagate']);
  }
}
