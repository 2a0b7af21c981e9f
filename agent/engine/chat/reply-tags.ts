/**
 * The tags that divide a reply, such as `</think>`. One that the vocabulary has a token for counts only as that token,
 * whatever its type, and the same letters in other tokens are text. The reader and the grammar get it with a mark.
 */
import type { Tokenizer } from '../../model/tokenizer/tokenizer.js';
import type { Expression, Grammar } from '../grammar/expression.js';
import { TAG_MARK, withoutMarks } from '../grammar/symbols.js';

export class Tags {
  /** Marked, by their tokens. */
  readonly byToken = new Map<number, string>();
  private readonly ids = new Map<string, number>();
  /** Those that are control tokens, marked. */
  private readonly silent: string[] = [];

  constructor(
    private readonly tokenizer: Tokenizer,
    tags: readonly string[],
  ) {
    const { control, added } = tokenizer.special;
    for (const tag of tags) {
      const id = control.ids.get(tag) ?? added.ids.get(tag);
      if (id === undefined) continue;
      this.ids.set(tag, id);
      this.byToken.set(id, TAG_MARK + tag);
      if (control.ids.has(tag)) this.silent.push(TAG_MARK + tag);
    }
  }

  /** As it stands in what the model has written. */
  marked(tag: string): string {
    return this.ids.has(tag) ? TAG_MARK + tag : tag;
  }

  /** The token or its letters, for a place where no text can stand. */
  either(grammar: Grammar, tag: string): Expression {
    return grammar.choice([this.marked(tag), tag]);
  }

  /** The tag, after a line break. */
  tokensOf(tag: string): number[] {
    return this.tokenizer.encodeParts(['\n', this.ids.get(tag) ?? tag]);
  }

  /** A tag that is out of place prints as its token does. */
  printed(text: string): string {
    return withoutMarks(this.silent.reduce((rest, tag) => rest.replaceAll(tag, ''), text));
  }
}
