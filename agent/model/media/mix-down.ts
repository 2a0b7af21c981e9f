/** Makes one channel of several. */

/** Of the channels' energy, their sum keeps about all if they are unrelated, and more if they are alike. */
const LEAST_KEPT = 0.1;

function energyOf(samples: Float32Array): number {
  let energy = 0;
  for (let at = 0; at < samples.length; at++) energy += samples[at] ** 2;
  return energy;
}

/** Their mean, or the loudest where they cancel, as a balanced microphone's two wires do in a stereo socket. */
export function mixDown(channels: readonly Float32Array[]): Float32Array {
  if (channels.length === 1) return channels[0];
  const mean = new Float32Array(channels[0].length);
  for (const channel of channels) for (let at = 0; at < channel.length; at++) mean[at] += channel[at] / channels.length;
  const energies = channels.map(energyOf);
  const cancel = energyOf(mean) * channels.length ** 2 < LEAST_KEPT * energies.reduce((sum, each) => sum + each);
  return cancel ? channels[energies.indexOf(Math.max(...energies))] : mean;
}
