/** The subcommands of `hexling`. docs/commands.md is generated from them. */
import type { Command } from 'commander';

export async function registerSubcommands(program: Command): Promise<void> {
  // In the order of --help.
  const modules: Promise<{ register(program: Command): void }>[] = [
    import('./demo.js'),
    import('./serve.js'),
    import('./ask.js'),
    import('./keygen.js'),
    import('./provision.js'),
    import('./model.js'),
    import('./policy.js'),
    import('./rollout.js'),
    import('./trust.js'),
    import('./resign.js'),
    import('./command.js'),
    import('./fleet.js'),
    import('./generate.js'),
    import('./transcribe.js'),
    import('./embed.js'),
    import('./tokenize.js'),
    import('./inspect.js'),
    import('./pull.js'),
    import('./convert.js'),
    import('./perplexity.js'),
    import('./bench.js'),
    import('./plan.js'),
    import('./doctor.js'),
    import('./install.js'),
  ];
  for (const module of await Promise.all(modules)) module.register(program);
}
