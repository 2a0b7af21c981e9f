import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { formatTranscript } from '../../agent/protocol/subtitles.js';
import { SPEECH, silence, wavOf } from '../support/audio.js';
import { runCli, runCliJson, scratchFolder, startCli } from '../support/cli.js';
import { generateModel } from '../support/generated-model.js';
import { tinyWhisper } from '../support/whisper.js';

const here = ['--model', await tinyWhisper(scratchFolder()), '--placement', 'cpu', '--threads', '1'];

describe('transcribe --model', () => {
  it('prints JSON or subtitles, from a file or from a pipe', async () => {
    const { segments, ...rest } = await runCliJson(['transcribe', SPEECH.english.path, '--language', 'de', ...here]);
    expect(rest).toEqual({ text: expect.any(String), language: 'de', duration: expect.closeTo(5.2, 1) });
    expect(Object.keys(segments[0])).toEqual(['start', 'end', 'text']);
    const input = readFileSync(SPEECH.english.path);
    const piped = await runCli(['transcribe', '-', '--language', 'de', '--format', 'VTT', ...here], { input });
    expect(piped).toEqual({ status: 0, stdout: formatTranscript('vtt', segments), stderr: '' });
  });

  it('transcribes what a recorder wrote before Ctrl-C stopped both', async () => {
    const { child, exited } = startCli(['transcribe', '-', '--json', ...here]);
    // More than a pipe holds, so the command is reading by the time that this is written.
    const recorded = wavOf(silence(40), 16_000, 0x80000000);
    await new Promise((resolve) => child.stdin.write(recorded, resolve));
    child.kill('SIGINT');
    await new Promise((resolve) => child.stderr.once('data', resolve));
    child.stdin.end();
    const { status, stdout, stderr } = await exited;
    expect([status, JSON.parse(stdout)]).toEqual([0, { text: '', language: null, duration: 40, segments: [] }]);
    expect(stderr).toContain('100% of 40.0 s');
  });

  it('refuses bad audio before it looks for the model, and a model of another task', async () => {
    const refusal = async (file: string, model = 'no-such-model') => {
      const { status, stdout, stderr } = await runCli(['transcribe', file, '--model', model]);
      expect([status, stdout]).toEqual([1, '']);
      return stderr;
    };
    expect(await refusal('-')).toBe('hexling: the audio is an empty file; check that the recording worked\n');
    expect(await refusal(scratchFolder())).toContain('give the path of an audio file');
    expect(await refusal(SPEECH.english.path, await generateModel({ family: 'llama' }))).toContain(
      'not transcribe speech',
    );
  });
});

it("keeps a segment's text from ending its cue or becoming markup", () => {
  const cues = [{ start: 3661.5, end: 3662.02, text: ' a <b> &\n\n1 --> 2' }];
  expect(formatTranscript('text', cues)).toBe('a <b> & 1 --> 2\n');
  expect(formatTranscript('srt', cues)).toBe('1\n01:01:01,500 --> 01:01:02,020\na <b> & 1 -> 2\n\n');
  expect(formatTranscript('vtt', cues)).toBe(
    'WEBVTT\n\n01:01:01.500 --> 01:01:02.020\na &lt;b&gt; &amp; 1 --&gt; 2\n\n',
  );
});
