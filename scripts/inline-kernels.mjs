// A compiler transform, loaded by `asc` itself and therefore JavaScript. It does what `@inline` on every helper would:
// decorators on functions are not TypeScript, so no linter or formatter could read the kernels.
import binaryen from 'assemblyscript/binaryen';

export default class InlineKernels {
  /** @param {binaryen.Module} module */
  afterCompile(module) {
    binaryen.setOptimizeLevel(3);
    binaryen.setShrinkLevel(0);
    binaryen.setAllowInliningFunctionsWithLoops(true);
    binaryen.setFlexibleInlineMaxSize(1_000_000);
    // With the first kilobyte unused, constant offsets may fold into loads and stores.
    binaryen.setLowMemoryUnused(true);
    // Each weight type keeps its own functions, so that V8 compiles only those that a model uses.
    for (const pattern of ['*Blocks<*', '*Pairs<*', '*Floats<*', '*/matvec<*']) {
      binaryen.setPassArgument('no-inline', pattern);
      module.runPasses(['no-inline']);
    }
    module.runPasses(['remove-unused-module-elements', 'inlining-optimizing', 'inlining-optimizing']);
    module.runPasses(['precompute-propagate', 'optimize-instructions', 'optimize-added-constants-propagate']);
  }
}
