import { checkPicture } from '../../model/media/picture-file.js';
import type { Detail } from '../../model/vision/layout.js';

export interface ImagePart {
  readonly type: 'image_url';
  readonly image_url: { readonly url: string; readonly detail?: Detail };
}

/** The bytes of a JPEG, PNG or WebP file, as a part of a message's `content`. */
export function imagePart(file: Uint8Array, detail?: Detail): ImagePart {
  const url = `data:image/${checkPicture(file).toLowerCase()};base64,${Buffer.from(file).toString('base64')}`;
  return { type: 'image_url', image_url: { url, ...(detail && { detail }) } };
}
