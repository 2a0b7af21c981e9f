// Preloaded into `hexling serve`: kills it, and its launcher, at each write of a self-update that it has not yet died at.
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { basename, join } from 'node:path';

const { CUT_MARKS: marks, CUT_WHEN: when } = process.env;

function cutOnce(name) {
  const mark = join(marks, name);
  if (fs.existsSync(mark)) return;
  fs.writeFileSync(mark, '');
  if (process.env.HEXLING_LAUNCHED) process.kill(process.ppid, 'SIGKILL');
  process.kill(process.pid, 'SIGKILL');
}

function stepOf(from, to) {
  if (basename(to) !== 'agent.json')
    return to.includes('/releases/') && basename(to).replace(/^[0-9a-f]{64}/, 'release');
  const { active, next, trial, wishes } = JSON.parse(fs.readFileSync(from, 'utf8')).data;
  if (next) return 'next';
  if (!trial) return active ? 'passed' : (Object.values(wishes)[0].givenUp ?? 'accepted');
  if (trial.isProven) return 'proven';
  return trial.unfinishedRuns === 0 ? 'switched' : `start${when === 'around' ? trial.unfinishedRuns : ''}`;
}

const { rename } = fs.promises;
fs.promises.rename = async (from, to) => {
  const step = stepOf(from, to);
  if (step && when === 'around') cutOnce(`before ${step}`);
  await rename(from, to);
  if (step) cutOnce(step);
};
syncBuiltinESMExports();
