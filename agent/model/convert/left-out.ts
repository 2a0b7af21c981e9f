/** The parts of multimodal checkpoints that we do not run. Text never passes through them. */

const TOWERS = {
  'the vision tower': /^(vision_tower|vision_model|visual|connector|multi_modal_projector|embed_vision)\./,
  'the audio tower': /^(audio_tower|embed_audio)\./,
};

/** The part that a tensor belongs to, if it is one of those. */
export function towerOf(tensor: string): string | undefined {
  return Object.entries(TOWERS).find(([, names]) => names.test(tensor))?.[0];
}

/** Undefined if nothing was. */
export function describeLeftOut({ leftOut = [] }: { readonly leftOut?: readonly string[] }): string | undefined {
  if (leftOut.length === 0) return undefined;
  return `Left out ${leftOut.join(' and ')}, which Hexling does not run in this family or form: the model takes text only.`;
}
