// A compiler transform, loaded by `asc` itself and therefore JavaScript. It does what `@inline` on every helper would:
// decorators on functions are not TypeScript, so no linter or formatter could read the kernels.
// It also writes out the loops that ask for it (see asm/fence.ts).
import { Node, NodeKind } from 'assemblyscript';
import binaryen from 'assemblyscript/binaryen';

/** `for (start; n < unrolled(2); next) body` becomes `{ start; do { body; next; body; next; } while (false); }`. */
function writeOut({ initializer, condition, incrementor, body, range }) {
  const turn = [body, Node.createExpressionStatement(incrementor)];
  const turns = Array(condition.right.args[0].value.low).fill(turn).flat();
  const once = Node.createDoStatement(
    Node.createBlockStatement(turns, range),
    Node.createFalseExpression(range),
    range,
  );
  return Node.createBlockStatement([initializer, once], range);
}

function unrollWithin(node) {
  for (const [key, child] of Object.entries(node)) {
    if (!(child instanceof Node || Array.isArray(child))) continue;
    unrollWithin(child);
    if (child.kind === NodeKind.For && child.condition?.right?.expression?.text === 'unrolled')
      node[key] = writeOut(child);
  }
}

export default class InlineKernels {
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
